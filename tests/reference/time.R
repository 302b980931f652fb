# Writes time.json, with its simulated panel. Run from the repository's root: Rscript tests/reference/time.R
suppressMessages({library(fixest); library(sandwich); library(estimatr); library(jsonlite)})
setFixest_notes(FALSE)

set.seed(1)
full <- expand.grid(t = 1:8, id = 1:40)
n <- nrow(full)
full <- transform(full, x = round(rnorm(n) + sin(t) + id / 20, 2), z = round(rexp(n), 2),
  w = round(runif(n, 0.3, 4), 1), state = ceiling(sqrt(id)), shuffled = sample(9, n, TRUE))
full <- transform(full, y = round(x + z / 2 + cos(id) + t / 4 + rnorm(n) * (1 + z), 2),
  count = rpois(n, exp(x / 3)), unit_w = 1 + id %% 3)
d <- full[sample(n, 270), ]  # With gaps, and out of order.

table <- function(fit) list(params = unname(coef(fit)), bse = unname(se(fit)), nobs = nobs(fit))
lagged <- function(formula) table(feols(formula, d, panel.id = ~id + t, vcov = "iid"))
plain <- ssc(adj = FALSE, cluster.adj = FALSE)
serial <- function(fit) list(
  HAC = unname(tail(se(fit, vcov = NW(2) ~ id + t, ssc = plain), 2)),
  DK = unname(tail(se(fit, vcov = DK(2) ~ t, ssc = plain), 2)))
panel_hac <- function(fit, ...) unname(sqrt(diag(vcovPL(fit, cluster = ~id, order.by = ~t, lag = 2, adjust = FALSE, ...))))
cr2 <- function(formula, cluster, weights = NULL) {
  rows <- transform(d, g = d[[cluster]], v = if (is.null(weights)) 1 else d[[weights]])
  fit <- lm_robust(as.formula(formula), rows, weights = v, clusters = g, se_type = "CR2")
  slopes <- c("x", "z")
  list(formula = formula, cluster = cluster, weights = weights,
    bse = unname(fit$std.error[slopes]), df = unname(fit$df[slopes]), p = unname(fit$p.value[slopes]))
}
cases <- list()
for (terms in c("", " + factor(id)", " + factor(state)", " + factor(id) + factor(t)"))
  for (cluster in c("id", "state", "shuffled"))
    for (weights in list(NULL, "w", "unit_w"))
      cases[[length(cases) + 1]] <- cr2(paste0("y ~ x + z", terms), cluster, weights)

write_json(list(
  data = as.list(d),
  lags = list(
    "y ~ lag(x) + lag(x, 2) + lead(z)" = lagged(y ~ l(x, 1) + l(x, 2) + f(z, 1)),
    "diff(y) ~ diff(x) + lag(y, k=2)" = lagged(d(y) ~ d(x) + l(y, 2))),
  balanced = list(data = as.list(full[c("id", "t", "x", "z", "y", "w", "count")]),
    ols = serial(feols(y ~ x + z, full)), within = serial(feols(y ~ x + z | id, full)),
    weighted = serial(feols(y ~ x + z | id, full, weights = ~w)),
    poisson_within = serial(fepois(count ~ x + z | id, full, glm.tol = 1e-12, fixef.tol = 1e-10)),
    poisson = serial(fepois(count ~ x + z, full, glm.tol = 1e-12))),
  dk = panel_hac(lm(y ~ x + z, d)),
  dk_poisson = panel_hac(glm(count ~ x + z, poisson, d, control = list(epsilon = 1e-14))),
  survey = unname(lm_robust(y ~ x + z, d, weights = w, se_type = "HC1")$std.error),
  cr2_instruments = with(iv_robust(y ~ z + x | z + sin(t) + id, d, clusters = state, se_type = "CR2"),
    list(unname(std.error), unname(df))),
  cr2 = cases
), "tests/reference/time.json", digits = I(13), auto_unbox = TRUE, null = "null")
