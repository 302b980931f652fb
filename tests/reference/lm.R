# Writes lm.json. Run from the repository's root: Rscript tests/reference/lm.R
suppressMessages({library(car); library(sandwich); library(lmtest); library(splines); library(jsonlite)})

engel <- read.csv("data/engel.csv")[1:40, ]
engel$row <- 0:39 %% 7
new <- data.frame(income = c(100, 800, 3000), row = c(0, 3, 9))
terms <- c(
  "ns(income, df = 4)", "ns(income, knots = c(600, 900), Boundary.knots = c(500, 1200))",
  "ns(income, df = 3, intercept = TRUE) - 1", "bs(income, df = 5)", "bs(income)",
  "bs(income, df = 4, degree = 2)", "poly(income, 4)", "poly(income, row, degree = 3)",
  "poly(income, row, degree = 2, raw = TRUE)", "cut(income, 3)",
  "cut(row, c(0, 3, 6), include.lowest = TRUE)", "cut(row, c(0, 3, 7), right = FALSE)"
)
bases <- sapply(terms, simplify = FALSE, function(term) {
  fit <- lm(as.formula(paste("foodexp ~", term)), engel)
  # R's cut forgets its breaks, so give it those that it found.
  if (term == "cut(income, 3)") {
    breaks <- seq(min(engel$income), max(engel$income), length.out = 4) + c(-1, 0, 0, 1) * diff(range(engel$income)) / 1000
    return(list(coef = coef(fit), new = predict(lm(foodexp ~ cut(income, breaks), engel), new)))
  }
  list(coef = coef(fit), new = suppressWarnings(predict(fit, new)))
})

penguins <- read.csv("data/penguins.csv", na.strings = c("", "NA"), stringsAsFactors = TRUE)
formula <- body_mass_g ~ species * sex + flipper_length_mm
fit <- lm(formula, penguins, weights = bill_depth_mm)
summed <- update(fit, contrasts = list(species = contr.sum, sex = contr.sum))
additive <- lm(body_mass_g ~ species + poly(flipper_length_mm, 2) + sex, na.omit(penguins), weights = bill_depth_mm)
empty <- lm(body_mass_g ~ species * island + sex, penguins)
plain <- lm(formula, penguins)
errors <- function(v) as.list(sqrt(diag(v)))
columns <- function(table) lapply(as.list(table), as.numeric)

grunfeld <- read.csv("data/grunfeld.csv")
panel <- lm(invest ~ value + capital, grunfeld, weights = sqrt(capital))

write_json(list(
  bases = bases,
  hc = sapply(paste0("HC", 0:3), function(type) errors(vcovHC(fit, type)), simplify = FALSE),
  firm = errors(vcovCL(panel, ~firm, type = "HC1")),
  firm_year = errors(vcovCL(panel, ~firm + year, type = "HC1")),
  hac = errors(NeweyWest(panel, lag = 4, prewhite = FALSE)),
  anova = list(
    type1 = columns(anova(fit)), type2 = columns(Anova(fit, type = 2)),
    type3 = columns(Anova(summed, type = 3)[-1, ]),
    robust2 = columns(Anova(fit, type = 2, vcov. = vcovHC(fit, "HC3"))),
    robust3 = columns(Anova(summed, type = 3, vcov. = vcovHC(summed, "HC3"))[-1, ]),
    empty = columns(suppressMessages(Anova(empty, type = 2))), empty1 = columns(anova(empty))
  ),
  hypothesis = linearHypothesis(fit, c("sexmale = 500", "speciesGentoo = 2 * speciesChinstrap"), vcov. = vcovHC(fit, "HC1"))$F[2],
  vif = vif(additive)[, 1],
  influence = lapply(list(leverage = hatvalues(fit), standard_resid = rstandard(fit),
    student_resid = rstudent(fit), cooks_d = cooks.distance(fit), dffits = dffits(fit)), head, 12),
  reset = resettest(plain)$statistic, breusch_pagan = bptest(plain)$statistic,
  ljung_box = Box.test(resid(plain), type = "Ljung")$statistic,
  outlier = outlierTest(panel)$bonf.p[1]
), "tests/reference/lm.json", digits = I(15), auto_unbox = TRUE, na = "null", pretty = TRUE)
