"""The greedy pursuits.

All arithmetic is real. A complex vector of measurements is interleaved, and a complex atom enters
as two real ones, a and ia. Correlations with the columns have a plane for each of the two.
"""

include "greedy/common.pxi"
include "greedy/dictionary.pxi"
include "greedy/dense_dictionary.pxi"
include "greedy/sparse_dictionary.pxi"
include "greedy/gram.pxi"
include "greedy/basis.pxi"
include "greedy/signals.pxi"
include "greedy/callback_dictionary.pxi"
include "greedy/search.pxi"
include "greedy/matching.pxi"
include "greedy/orthogonal.pxi"
include "greedy/non_negative.pxi"
include "greedy/least_norm.pxi"
include "greedy/span.pxi"
