# Writes panels.json: a simulated panel, and its fits by fixest, AER and estimatr.
# Run from the repository's root: Rscript tests/reference/panels.R
suppressMessages({library(fixest); library(AER); library(estimatr); library(jsonlite)})
set.seed(1)
n <- 200
draw <- function() round(rnorm(n), 3)
d <- data.frame(a = sample(24, n, TRUE), b = sample(5, n, TRUE), c = sample(8, n, TRUE),
                x = draw(), z1 = draw(), z2 = draw(), z3 = draw(), w = round(runif(n, 0.3, 3), 2))
shock <- draw()
d <- within(d, {
  state <- (a + 1) %/% 2
  p <- round(z1 + z2 / 2 + x / 3 + shock + sin(a) + draw(), 3)
  q <- round(z2 - z3 + shock / 2 + draw(), 3)
  y <- round(x + p / 2 + q + sin(a) + b / 5 + cos(c) + shock + draw() * (1 + abs(x)), 3)
  count <- rpois(n, exp(1 + x / 3 + sin(a) / 2 + b / 10))
})

fits <- list()
keep <- function(formula, settings, estimates, errors, ...) {
  names(estimates) <- names(errors) <- sub("^fit_", "", sub("\\((Intercept)\\)", "\\1", names(estimates)))
  fits[[length(fits) + 1]] <<- list(formula = formula, settings = settings,
                                    params = as.list(estimates), bse = as.list(errors), ...)
}

for (formula in c("y ~ x + p | a + b", "y ~ x + p | a + b + c", "y ~ x | a + b | p ~ z1 + z2",
                  "y ~ x | a | p + q ~ z1 + z2 + z3")) {
  for (errors in c("iid", "hetero", "state")) {
    fit <- feols(as.formula(formula), d, weights = ~w, fixef.tol = 1e-11,
                 vcov = if (errors == "state") ~state else errors)
    settings <- switch(errors, iid = list(), hetero = list(cov_type = "HC1"), list(cluster = "state"))
    keep(formula, c(weights = "w", settings), coef(fit), se(fit))
  }
}

for (parts in list(c("p", "z1 + z2"), c("p + q", "z1 + z2 + z3"))) {
  ours <- sprintf("y ~ x | %s ~ %s", parts[1], parts[2])
  theirs <- as.formula(sprintf("y ~ x + %s | x + %s", parts[1], parts[2]))
  fit <- ivreg(theirs, data = d)
  tests <- summary(fit, diagnostics = TRUE)$diagnostics
  keep(ours, list(missing = "drop"), coef(fit), sqrt(diag(vcov(fit))),
       tests = unname(tests[, "statistic"]), rsquared = summary(fit)$r.squared)
  for (type in c("HC0", "HC1", "HC2", "HC3", "stata")) {
    clustered <- type == "stata"
    fit <- if (clustered) iv_robust(theirs, d, clusters = state, se_type = type, diagnostics = TRUE)
           else iv_robust(theirs, d, se_type = type, diagnostics = TRUE)
    first <- fit$diagnostic_first_stage_fstatistic
    keep(ours, if (clustered) list(cluster = "state") else list(cov_type = type), coef(fit),
         fit$std.error, tests = unname(c(first[grepl("(^|:)value$", names(first))],
           fit$diagnostic_endogeneity_test["value"],
           if (clustered) NA else fit$diagnostic_overid_test["value"])))
  }
}
write_json(list(data = as.list(d), fits = fits), "tests/reference/panels.json",
           digits = I(14), auto_unbox = TRUE, na = "null")
