# Writes emmeans.json. Run from the repository's root: Rscript tests/reference/emmeans.R
library(emmeans)
p <- read.csv("data/penguins.csv", na.strings = c("", "NA"))
p$flag <- as.numeric(p$bill_length_mm %% 1 < 0.5)
columns <- function(grid) {
  s <- as.data.frame(summary(grid, infer = TRUE))
  pick <- function(names) s[[intersect(names, colnames(s))[1]]]
  list(
    estimate = pick(c("emmean", "estimate", "prob", "rate", "response")), std_error = s$SE,
    pvalue = s$p.value, lower = pick(c("lower.CL", "asymp.LCL")), upper = pick(c("upper.CL", "asymp.UCL"))
  )
}
cells <- lm(body_mass_g ~ species * sex, p)
covariates <- lm(
  body_mass_g ~ species * log(flipper_length_mm) + sex + factor(year) + poly(bill_depth_mm, 2),
  na.omit(p), weights = bill_length_mm
)
empty <- lm(body_mass_g ~ species * island, p)
logistic <- glm(flag ~ species + sex + bill_depth_mm, binomial, p, control = glm.control(epsilon = 1e-14))
years <- emmeans(covariates, ~ year | sex, data = na.omit(p))
jsonlite::write_json(list(
  means = columns(emmeans(cells, "species")),
  tukey = columns(pairs(emmeans(cells, "species"))),
  holm = columns(pairs(emmeans(cells, ~ species | sex), adjust = "holm")),
  bonferroni = columns(pairs(emmeans(cells, ~ species | sex), adjust = "bonferroni")),
  none = columns(pairs(emmeans(cells, ~ species * sex), adjust = "none")),
  all_cells = columns(pairs(emmeans(cells, ~ species * sex))),
  covariates = columns(years),
  covariate_pairs = columns(pairs(years)),
  at = columns(emmeans(covariates, ~ species | flipper_length_mm,
    at = list(flipper_length_mm = c(190, 210)), data = na.omit(p)
  )),
  empty = columns(emmeans(empty, "species")),
  empty_pairs = columns(pairs(emmeans(empty, ~ island | species))),
  logistic = columns(emmeans(logistic, "species", type = "response")),
  logistic_pairs = columns(pairs(regrid(emmeans(logistic, "species")))),
  link_pairs = columns(pairs(emmeans(logistic, "species"))),
  ratio = car::deltaMethod(lm(body_mass_g ~ flipper_length_mm + bill_depth_mm, p), "exp(bill_depth_mm / flipper_length_mm)")[1:2]
), "tests/reference/emmeans.json", digits = 13, auto_unbox = TRUE, na = "null", pretty = TRUE)
