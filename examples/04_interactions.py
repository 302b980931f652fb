"""Interactions: the slope of one input may depend on another."""

from course import advertising, save

import formulareg as fr

data = advertising()

# TV * radio stands for TV + radio + TV:radio, and the last is their product.
additive = fr.fit("sales ~ TV + radio", data)
crossed = fr.fit("sales ~ TV * radio", data)
print(fr.table({"additive": additive, "crossed": crossed}), end="\n\n")

# The coefficient of TV is now its slope where radio is 0. slopes() gives it anywhere.
print(crossed.slopes("TV", at={"radio": [0, 20, 40]})[["estimate", "std_error"]], end="\n\n")
change = "rises" if crossed.params["TV:radio"] > 0 else "falls"
p = fr.anova(additive, crossed)["PR(>F)"].iloc[-1]
print(f"The slope of TV {change} with radio (p = {p:.2g}).")

save(additive.plot(), "04_additive_residuals.png")
save(crossed.plot_fit("TV", by="radio"), "04_slopes.png")
save(crossed.plot_surface(), "04_surface.png")
