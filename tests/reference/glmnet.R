# Writes glmnet.json: simulated data, and glmnet's coefficients for them. Run it in this folder.
library(glmnet)
set.seed(1)
glmnet.control(epsnr = 1e-14, mxitnr = 1000)

simulate <- function(n, p) {
  x <- round(matrix(rnorm(n * p), n) * rep(1 + 1:p %% 4, each = n) + rnorm(n), 2)
  eta <- drop(x[, 1:3] %*% c(0.3, -0.2, 0.1))
  off <- round(runif(n, -0.5, 0.5), 2)
  list(
    x = x, w = sample(1:3, n, TRUE) / 2, off = off,
    yes = rbinom(n, 1, plogis(2 * eta + off)), count = rnbinom(n, size = 3, mu = exp(eta + off)),
    size = round(rgamma(n, 4, 4 / exp(eta / 2 + off)), 3)
  )
}
families <- list(
  list(family = "binomial", link = "logit", y = "yes", r = "binomial"),
  list(family = "binomial", link = "probit", y = "yes", r = binomial("probit")),
  list(family = "binomial", link = "cloglog", y = "yes", r = binomial("cloglog")),
  list(family = "poisson", link = "log", y = "count", r = "poisson"),
  list(family = "negative_binomial", link = "log", y = "count", r = MASS::negative.binomial(3)),
  list(family = "gamma", link = "log", y = "size", r = Gamma("log")),
  list(family = "gaussian", link = "log", y = "size", r = gaussian("log"))
)
data <- list(tall = simulate(80, 6), wide = simulate(30, 105))
fits <- list()
for (shape in names(data)) for (f in families) for (alpha in c(0, 0.5, 1)) {
  if (shape == "wide" && !is.character(f$r)) next
  d <- data[[shape]]
  penalty <- if (shape == "wide") 0.1 else 0.04
  fit <- suppressWarnings(glmnet(
    d$x, d[[f$y]], f$r, weights = d$w, offset = d$off, alpha = alpha,
    lambda = penalty * 2^(4:0), thresh = 1e-22, maxit = 1e7
  ))
  fits[[length(fits) + 1]] <- list(
    shape = shape, family = f$family, link = f$link, y = f$y, l1_ratio = alpha, penalty = penalty,
    params = signif(as.numeric(coef(fit)[, 5]), 10)
  )
}
jsonlite::write_json(list(data = data, fits = fits), "glmnet.json", digits = NA, auto_unbox = TRUE)
