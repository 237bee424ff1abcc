# Built once per precision and instruction set, as products_<precision>_<set>.

from .._validation import Array

def centred_products(
    matrix: Array,
    row_factors: Array,
    column_factors: Array,
    row_offsets: Array,
    column_offsets: Array,
    scale: float,
    conjugate: bool,
    mean: Array,
    var: Array,
) -> tuple[Array, Array]: ...
