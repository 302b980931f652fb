# Writes glm.json: simulated rows, and what R's glm, MASS, sandwich and car make of them.
# Run from the repository's root: Rscript tests/reference/glm.R
suppressMessages({library(MASS); library(sandwich); library(car); library(jsonlite)})
set.seed(1)
n <- 90
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 1, 3), 2),
                g = sample(c("a", "b", "c"), n, TRUE), firm = sample(12, n, TRUE),
                year = sample(8, n, TRUE), w = sample(4, n, TRUE), trials = sample(3:12, n, TRUE))
eta <- with(d, 0.2 + 0.6 * x - 0.5 * (g == "b"))
d$yes <- rbinom(n, 1, plogis(eta))
d$won <- rbinom(n, d$trials, plogis(eta + rnorm(n, sd = 0.5)))
d$count <- rnbinom(n, mu = d$z * exp(eta), size = 2)
d$size <- round(rgamma(n, 4, 4 / exp(eta / 2)), 3)
d$claim <- d$count * d$size

tight <- glm.control(1e-15, 500)
tweedie <- function(p) {
  family <- quasi("log", "mu")
  family$variance <- function(mu) mu^p
  family$dev.resids <- function(y, mu, wt)
    2 * wt * (y^(2 - p) / ((1 - p) * (2 - p)) - y * mu^(1 - p) / (1 - p) + mu^(2 - p) / (2 - p))
  family
}
case <- function(formula, family, ours, weighted = FALSE) {
  d$prior <- if (weighted) d$w else 1
  refit <- function(f, ...) {
    if (is.null(family)) return(glm.nb(f, d, weights = prior, control = glm.control(1e-13, 500)))
    m <- glm(f, family, d, weights = prior, control = tight, ...)
    for (i in 1:30) m <- glm(f, family, d, weights = prior, control = tight, start = coef(m), ...)
    m  # Scoring converges slowly off the canonical link, and the weights lag a step behind.
  }
  f <- as.formula(formula)
  m <- suppressWarnings(refit(f))
  fitted <- summary(m)$dispersion != 1
  se <- function(v) unname(sqrt(diag(v)))
  link <- predict(m, d[1:3, ], se.fit = TRUE)
  smaller <- suppressWarnings(refit(update(f, . ~ . - x:g)))
  nested <- if (is.null(family)) anova(smaller, m) else anova(smaller, m, test = if (fitted) "F" else "LRT")
  test <- if (fitted) "F" else "LR"
  fixed <- if (is.null(family)) glm(f, negative.binomial(m$theta), d, weights = prior, control = tight) else m
  first <- anova(fixed, test = if (fitted) "F" else "LRT", dispersion = if (!fitted) 1)
  list(formula = formula, arguments = c(ours, if (weighted) list(weights = "w")),
       names = names(coef(m)), params = unname(coef(m)), bse = se(vcov(m)),
       pvalues = unname(coef(summary(m))[, 4]), llf = as.numeric(logLik(m)),
       aic = AIC(m) - 2 * (fitted && !is.na(AIC(m))), deviance = deviance(m),
       null_deviance = m$null.deviance, pearson_chi2 = sum(resid(m, "pearson")^2),
       scale = summary(m)$dispersion, df_resid = m$df.residual, theta = m$theta, theta_error = m$SE.theta,
       robust = sapply(c("HC0", "HC1", "HC2", "HC3"), function(t) se(vcovHC(m, t)), simplify = FALSE),
       firm = se(vcovCL(m, d$firm, type = "HC0")), two_way = se(vcovCL(m, d[c("firm", "year")], type = "HC0")),
       hac = se(NeweyWest(m, 3, prewhite = FALSE)), link = unname(link$fit), link_error = unname(link$se.fit),
       rows = lapply(list(resid_deviance = resid(m), resid_pearson = resid(m, "pearson"),
                          leverage = hatvalues(m), standard_resid = rstandard(m), cooks_d = cooks.distance(m),
                          student_resid = rstudent(m), dffits = dffits(m)), function(v) unname(v[1:5])),
       type1 = first[-1, ncol(first)], type2 = head(Anova(m, test.statistic = test)[, if (fitted) 4 else 3], 3),
       wald = Anova(m, test.statistic = "Wald", vcov. = vcovHC(m, "HC1"))$Chisq,
       nested = nested[2, ncol(nested)])
}
cases <- list(
  case("yes ~ x * g", binomial(), list(family = "binomial")),
  case("yes ~ x * g + offset(z / 4)", binomial("probit"), list(family = "binomial", link = "probit"), TRUE),
  case("cbind(won, trials - won) ~ x * g", binomial("cloglog"), list(family = "binomial", link = "cloglog")),
  case("cbind(won, trials - won) ~ x * g", binomial(), list(family = "binomial"), TRUE),
  case("cbind(won, trials - won) ~ x * g", quasibinomial(), list(family = "quasibinomial")),
  case("count ~ x * g + offset(log(z))", poisson(), list(family = "poisson"), TRUE),
  case("count ~ 0 + x * g + offset(log(z))", poisson(), list(family = "poisson")),
  case("claim ~ x * g", quasipoisson(), list(family = "quasipoisson")),
  case("count ~ x * g + offset(log(z))", NULL, list(family = "negative_binomial")),
  case("count ~ x * g", NULL, list(family = "negative_binomial"), TRUE),
  case("size ~ x * g + offset(z / 9)", Gamma("log"), list(family = "gamma"), TRUE),
  case("size ~ x * g", Gamma("inverse"), list(family = "gamma", link = "inverse")),
  case("claim ~ x * g", tweedie(1.3), list(family = "tweedie", power = 1.3), TRUE),
  case("size ~ x * g", gaussian("log"), list(family = "gaussian", link = "log"), TRUE))
write_json(list(data = d, cases = cases), "tests/reference/glm.json", dataframe = "columns", auto_unbox = TRUE,
           digits = I(13), na = "null", null = "null")
