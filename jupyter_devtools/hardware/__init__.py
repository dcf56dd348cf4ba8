"""What the toolkit knows about accelerators. It needs no framework and no device.

`table` has a row for each TPU and card, and `names` finds a row by what the user typed. A card's row
refers to `calibration` for its speed in practice, and to `links` for its way to other cards. `sizes` reads a
`--capacity`, and `share` knows how much of a card JAX takes.
"""
