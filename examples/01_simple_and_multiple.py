"""Simple and multiple regression: a slope depends on what else is in the model."""

from course import MEDIA, advertising, save

import formulareg as fr

data = advertising()

# One medium at a time, and then all three. In the last column each slope holds the others still.
alone = {medium: fr.fit(f"sales ~ {medium}", data) for medium in MEDIA}
together = fr.fit("sales ~ TV + radio + newspaper", data)
print(alone["TV"], end="\n\n")
print(fr.table(alone | {"all three": together}), end="\n\n")

for medium in MEDIA:
    simple, multiple = alone[medium].params[medium], together.params[medium]
    verdict = "clear" if together.pvalues[medium] < 0.05 else "not clear"
    print(f"{medium}: slope {simple:.4f} alone, {multiple:.4f} together, where it is {verdict}.")

# Alone, a medium also takes credit for those that are bought along with it.
print(f"The correlation of newspaper with radio is {data.newspaper.corr(data.radio):.2f}.")

save(alone["TV"].plot_fit(interval="prediction"), "01_line.png")
save(together.plot_coefficients(), "01_coefficients.png")
