"""Repeated rows as weights: a row that occurs three times is one row that counts three times."""

from course import advertising, save

import formulareg as fr

# Rounding makes many markets alike.
rows = advertising()[["TV", "sales"]].round({"TV": -2, "sales": 0})
counted = rows.value_counts().reset_index(name="markets")
print(f"{len(rows)} rows, of which {len(counted)} are distinct.\n")

fits = {
    "every row": fr.fit("sales ~ TV", rows),
    # Frequencies say how many rows there are.
    "frequencies": fr.fit("sales ~ TV", counted, freq_weights="markets"),
    # Precisions say how exact each row is. The line is the same, but the rows are fewer.
    "precisions": fr.fit("sales ~ TV", counted, weights="markets"),
    "no weights": fr.fit("sales ~ TV", counted),
}
print(fr.table(fits), end="\n\n")

whole = fits.pop("every row")
for name, result in fits.items():
    same = [
        "the same" if abs(ours["TV"] / theirs["TV"] - 1) < 1e-9 else "another"
        for ours, theirs in ((result.params, whole.params), (result.bse, whole.bse))
    ]
    print(f"With {name}: {same[0]} slope, {same[1]} standard error.")

save(fits["frequencies"].plot_fit(), "09_weights.png")
