cdef class Exchange:
    """Both sides of one signal. A trial is `begin`, a pass over the matrix, and maybe `accept`.

    A trial runs input side, forward product, output side, adjoint product. The last serves the
    next trial, which may make it instead.
    """

    cdef readonly InputSide inputs
    cdef readonly OutputSide outputs
    cdef public object signal  # its data and models, for a pass that runs in another process

    def __init__(self, InputSide inputs, OutputSide outputs):
        self.inputs, self.outputs = inputs, outputs

    def begin(self, double step, double r_var_step, double p_var_step, bint starting=False):
        """With `starting`, the input side sends what its trial already holds: line (I2)."""
        cdef InputSide inputs = self.inputs
        cdef OutputSide outputs = self.outputs
        inputs.begin(
            outputs, outputs.old(SENT, 0), inputs.old(RECEIVED, 0), step, r_var_step, starting)
        outputs.begin(
            inputs, inputs.new(SENT, 0), outputs.new(RECEIVED, 0), step, p_var_step, starting)

    def accept(self):
        self.inputs.accept()
        self.outputs.accept()

    cdef int update_inputs(self) except -1 nogil:
        self.inputs.update(self.inputs.worker(0), 0, self.inputs.size)
        return self.inputs.close()

    cdef int update_outputs(self) except -1 nogil:
        self.outputs.update(self.outputs.worker(0), 0, self.outputs.size)
        return self.close_outputs()

    cdef int close_outputs(self) except -1 nogil:
        self.outputs.close()
        return self.outputs.add_cost()


# A matrix without a fused pass multiplies many signals' messages at once. These three functions
# stand around its two products. `mean` and `var` are C-contiguous, with one row per signal.

def send_inputs(list exchanges, cnp.ndarray mean, cnp.ndarray var):
    cdef Exchange exchange
    update_all(exchanges, True)
    for row, exchange in enumerate(exchanges):
        transfer(exchange.inputs, SENT, mean, var, row)


def relay_outputs(list exchanges, cnp.ndarray mean, cnp.ndarray var):
    """Take the forward products, and overwrite them with the output sides' answers."""
    cdef Exchange exchange
    for row, exchange in enumerate(exchanges):
        transfer(exchange.outputs, RECEIVED, mean, var, row)
    update_all(exchanges, False)
    for row, exchange in enumerate(exchanges):
        transfer(exchange.outputs, SENT, mean, var, row)


def receive_inputs(list exchanges, cnp.ndarray mean, cnp.ndarray var):
    cdef Exchange exchange
    for row, exchange in enumerate(exchanges):
        transfer(exchange.inputs, RECEIVED, mean, var, row)


cdef int update_all(list exchanges, bint inputs) except -1:
    """Threads that traded the GIL for every signal would spend their time waking each other."""
    cdef Py_ssize_t k, count = len(exchanges)
    cdef PyObject** items = PySequence_Fast_ITEMS(exchanges)
    with nogil:
        for k in range(count):
            if inputs:
                (<Exchange> items[k]).update_inputs()
            else:
                (<Exchange> items[k]).update_outputs()
    return 0


cdef int transfer(
    Side side, Field field, cnp.ndarray mean, cnp.ndarray var, Py_ssize_t row
) except -1:
    cdef Py_ssize_t plane, planes = side.planes
    cdef cnp.ndarray array
    cdef Py_ssize_t step, offset
    for plane in range(planes + 1):
        array, step, offset = (var, 1, 0) if plane == planes else (mean, planes, plane)
        if not cnp.PyArray_IS_C_CONTIGUOUS(array) or array.size < (row + 1) * side.size:
            raise ValueError("a product has the wrong layout")
        offset += row * step * side.size
        if cnp.PyArray_ITEMSIZE(array) == step * sizeof(float):
            transfer_row(side, field, plane, <float*> data(array) + offset, step)
        else:
            transfer_row(side, field, plane, <double*> data(array) + offset, step)
    return 0


cdef inline void transfer_row(
    Side side, Field field, Py_ssize_t row, floating* values, Py_ssize_t step
) noexcept:
    # Constant steps let the compiler vectorise each case.
    cdef double* message = side.new(field, row)
    if field == SENT and step == 1:
        pack(values, 1, message, side.live, 1.0, side.size)
    elif field == SENT:
        pack(values, 2, message, side.live, 1.0, side.size)
    elif step == 1:
        unpack(message, values, 1, side.live, 1.0, side.size)
    else:
        unpack(message, values, 2, side.live, 1.0, side.size)
