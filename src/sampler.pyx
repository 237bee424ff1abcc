"""A Gibbs sampler over the supports of x, for y = B x + a dense part + Gaussian noise."""

include "gibbs/common.pxi"
include "gibbs/columns.pxi"
include "gibbs/support.pxi"
include "gibbs/parameters.pxi"
include "gibbs/moves.pxi"
include "gibbs/chain.pxi"
