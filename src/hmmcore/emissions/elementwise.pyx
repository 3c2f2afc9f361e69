"""A family whose columns are independent, each with the same law of hmmcore.laws and its own parameters.

It does the columns, the missing values, both layouts, the sharing of parameters and their dependence on inputs. The
M-step is one of Fisher's scoring for each parameter.

A *cell* is one parameter of one column. The table has each parameter's cells in turn: a row for a constant, two for a
probability, or a regression's rows. The statistics are a regression's, which for a constant has no inputs. The kernel's
rows have the D observations, and then the inputs of each parameter in turn.
"""

from libc.math cimport INFINITY, NAN, exp, fabs, pow, sqrt
from libc.string cimport memcpy

from hmmcore.base cimport regression
from hmmcore.base.arrays cimport zeros
from hmmcore.base.estimable cimport DESIGN, LOCATION, PROBABILITY, SCALE, Kind, Span
from hmmcore.base.layout cimport BLOCK, Layout, deposit, layout_of, padded, per_piece, per_state
from hmmcore.base.regression cimport Pool, Regression, Tables, count_rows, count_statistics, usable
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport LANES, clamp, if_equal, if_less, splat, vabs, vd, vexp, vmax, vmin, vsqrt
from hmmcore.base.special cimport vlog1p
from hmmcore.base.triangles cimport PITCH, STEEPEST
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.laws.base cimport (
    EVERY_PARAMETER,
    IDENTITY,
    LOG,
    MAX_PARAMETERS,
    SPREAD,
    Column,
    Law,
    Link,
    Parameter,
    Point,
    Role,
    Steps,
    set_parameter,
)

cdef double LARGEST_PREDICTOR = 650  # under a link, so that the parameter and its inverse are both finite
cdef double MOST_SHRINKAGE = 1e-8  # of a mean or a variance in one M-step; beyond it the statistics have lost digits
cdef double MOST_SHAPE_CHANGE = 8


cdef inline Regression cell_of(const Form* form, Py_ssize_t column) noexcept nogil:
    cdef Regression cell = form.first
    cell.row += column * form.n_rows
    cell.statistic += column * count_statistics(cell.n_inputs)
    return cell


cdef inline void set_by_link(Parameter* parameter, Link link, vd predictor) noexcept nogil:
    cdef vd lesser, total, log_total
    if link == IDENTITY:
        parameter.value = predictor
        return
    predictor = clamp(predictor, splat(LARGEST_PREDICTOR))
    if link == LOG:
        parameter.value = vexp(predictor)
        parameter.log = predictor
        return
    lesser = vexp(-vabs(predictor))
    total = splat(1) / (lesser + 1.0)
    log_total = vlog1p(lesser)
    parameter.value = if_less(predictor, splat(0), lesser * total, total)
    parameter.complement = if_less(predictor, splat(0), total, lesser * total)
    parameter.log = vmin(predictor, splat(0)) - log_total
    parameter.log_complement = vmin(-predictor, splat(0)) - log_total


cdef inline vd over(vd numerator, vd denominator) noexcept nogil:
    """Zero for a parameter that is structurally zero."""
    return if_less(splat(0), denominator, numerator / denominator, splat(0))


cdef inline void write_constant_slopes(const Form* form, const Parameter* parameter, vd score, vd* out,
                                       Py_ssize_t pitch) noexcept nogil:
    """From a score in the link, the derivative in each row of the cell. Those lie `pitch` apart."""
    if form.role.link == IDENTITY:
        out[0] = score
    elif form.role.link == LOG:
        out[0] = over(score, parameter.value)
    elif form.role.kind == PROBABILITY:
        out[0] = over(score, parameter.value)
        out[pitch] = over(-score, parameter.complement)
    else:
        out[0] = over(score, parameter.value * parameter.complement)


cdef inline void spread_over_lanes(int n_steps, vd* vectors) noexcept nogil:
    """From numbers that are packed at the start of the array, a vector for each."""
    cdef int t
    for t in reversed(range(n_steps)):
        vectors[t] = splat((<double*>vectors)[t])


cdef class Elementwise(Emission):
    """Elementwise(law, table, n_columns, forms).

    Each parameter's form is its number of inputs, or None for a constant; then whether the states and whether the
    columns share its value or its intercept; then the same for its slopes.
    """

    def __init__(self, Law law not None, table, Py_ssize_t n_columns, forms):
        cdef Regression following = Regression(n_inputs=0, width=padded(table.shape[1]), row=0, statistic=0)
        cdef Form* form
        cdef int index
        if len(forms) != law.n_parameters or sizeof(Point) != POINT_SIZE * sizeof(vd):
            raise ValueError(f"the law has {law.n_parameters} parameters, and needs a form for each")
        self.law = law
        self.n_observed = n_columns
        for index, (n_inputs, level, slopes) in enumerate(forms):
            form = self.forms + index
            form.role = law.roles[index]
            if level[0] and form.role.kind == PROBABILITY:  # the estimators do not share whole laws
                form.role.kind = SCALE
            form.is_linear = n_inputs is not None
            form.first = following
            form.first.n_inputs = n_inputs or 0
            form.n_rows = count_rows(n_inputs) if form.is_linear else 2 if form.role.kind == PROBABILITY else 1
            form.first_input = self.n_inputs
            form.level = Sharing(by_states=level[0], by_columns=level[1])
            form.slopes = Sharing(by_states=slopes[0], by_columns=slopes[1])
            self.n_inputs += form.first.n_inputs
            self.linear |= form.is_linear << index
            following = cell_of(form, n_columns)
        if len(table) != following.row:
            raise ValueError(f"the table has {len(table)} rows, but these forms need {following.row}")
        self.configure(table, n_columns + self.n_inputs, following.statistic)
        self.cost = 1 + n_columns * (0.5 + law.cost + (2 + 0.1 * self.n_inputs if self.linear else 0))
        self.points = zeros(n_columns * POINT_SIZE * self.width)
        self.refresh()

    cdef bint is_input(self, Py_ssize_t column) noexcept nogil:
        return column >= self.n_observed

    # The law at each step

    cdef void refresh(self) noexcept nogil:
        cdef Point point
        cdef Py_ssize_t column, k, row
        cdef int index
        for row in range(POINT_SIZE):
            (<vd*>&point)[row] = splat(0)
        for column in range(self.n_observed):
            for k in range(self.width // LANES):
                for index in range(self.law.n_parameters):
                    self.read_parameter(self.forms + index, column, k, &point.parameters[index])
                self.law.derive(&point, EVERY_PARAMETER, False)
                self.law.derive(&point, EVERY_PARAMETER, True)
                for row in range(POINT_SIZE):
                    (<vd*>(self.points.data + (column * POINT_SIZE + row) * self.width))[k] = (<vd*>&point)[row]

    cdef void read_parameter(self, const Form* form, Py_ssize_t column, Py_ssize_t k, Parameter* out) noexcept nogil:
        """From the table, for vector k of the states."""
        cdef Regression cell = cell_of(form, column)
        cdef const double* row = self.parameters.data + cell.row * self.width
        if form.is_linear:
            set_by_link(out, form.role.link, regression.predict_at_means(cell, self.parameters.data, k))
            return
        # The padding gets a value that any parameter may have.
        cdef vd is_padding = (<vd*>self.padding.data)[k]
        cdef vd value = if_less(is_padding, splat(0), splat(0.5), (<const vd*>row)[k])
        set_parameter(out, value, (<const vd*>(row + self.width))[k] if form.role.kind == PROBABILITY else 1.0 - value)

    cdef inline void read_point(self, bint by_lane, Py_ssize_t column, Py_ssize_t k, Point* out) noexcept nogil:
        cdef const double* rows = self.points.data + column * POINT_SIZE * self.width
        cdef Py_ssize_t n_vectors = sizeof(Parameter) // sizeof(vd)
        cdef Py_ssize_t row
        for row in range(self.law.n_parameters * n_vectors):
            (<vd*>out)[row] = per_state(layout_of(1, by_lane), rows + row * self.width, k)
        rows += MAX_PARAMETERS * n_vectors * self.width
        for row in range(self.law.n_derived):
            out.derived[row] = per_state(layout_of(1, by_lane), rows + row * self.width, k)

    cdef void read_column(self, Block block, Py_ssize_t index, Column* column) noexcept nogil:
        """Afterwards a value that is missing or outside the support is NaN."""
        cdef Py_ssize_t t, feature
        cdef vd value
        if block.layout.by_lane:
            column.n_steps = block.n_steps
            for t in range(block.n_steps):
                column.values[t] = (<const vd*>block.observed)[t * block.n_columns + index]
        else:
            # All lanes would share a value, so the features are found for several steps at once.
            column.n_steps = padded(block.n_steps) // LANES
            column.values[column.n_steps - 1] = splat(0)
            for t in range(block.n_steps):
                (<double*>column.values)[t] = block.observed[t * block.n_columns + index]
        self.law.find_features(column)
        for t in range(column.n_steps):
            value = column.values[t]
            column.penalties[t] = if_equal(value, value, column.penalties[t], splat(0))
            column.values[t] = if_equal(column.penalties[t], splat(0), value, splat(NAN))
        if not block.layout.by_lane:
            column.n_steps = block.n_steps
            spread_over_lanes(block.n_steps, column.values)
            spread_over_lanes(block.n_steps, column.penalties)
            for feature in range(self.law.n_features):
                spread_over_lanes(block.n_steps, column.features[feature])

    cdef vd* read_inputs(self, Block block, Scratch* scratch) noexcept nogil:
        """As regression.predict takes them. The caller must release the scratch."""
        cdef vd* inputs = claim(scratch, self.n_inputs * PITCH)
        cdef Py_ssize_t j, t
        for j in range(self.n_inputs):
            for t in range(block.n_steps):
                inputs[j * PITCH + t] = usable(
                    per_piece(block.layout, block.observed, t * block.n_columns + self.n_observed + j))
        return inputs

    cdef void predict(self, Block block, const vd* inputs, Py_ssize_t column, Py_ssize_t k, vd* out) noexcept nogil:
        """Fill out[parameter BLOCK + t] for the linear parameters."""
        cdef const Form* form
        cdef int index
        for index in range(self.law.n_parameters):
            form = self.forms + index
            if form.is_linear:
                regression.predict(block.layout, cell_of(form, column), self.parameters.data, k, block.n_steps,
                                   inputs + form.first_input * PITCH, out + index * BLOCK)

    cdef inline void move_point(self, Point* point, const vd* predictors, bint for_scores) noexcept nogil:
        """To one step, whose predictors lie BLOCK apart."""
        cdef int index
        for index in range(self.law.n_parameters):
            if self.forms[index].is_linear:
                set_by_link(&point.parameters[index], self.forms[index].role.link, predictors[index * BLOCK])
        self.law.derive(point, self.linear, for_scores)

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Scratch scratch
        cdef const vd* inputs = self.read_inputs(block, &scratch)
        cdef Column column
        cdef Point point
        cdef vd predictors[MAX_PARAMETERS * BLOCK]
        cdef vd terms[BLOCK]
        cdef vd padding, term
        cdef Py_ssize_t index, k
        cdef Py_ssize_t stride = block.layout.stride
        cdef int t
        for index in range(self.n_observed):
            self.read_column(block, index, &column)
            for k in range(block.layout.n_vectors):
                self.read_point(block.layout.by_lane, index, k, &point)
                if self.linear:
                    self.predict(block, inputs, index, k, predictors)
                    for t in range(block.n_steps):
                        self.move_point(&point, predictors + t, False)
                        self.law.log_densities(&point, &column, Steps(t, t + 1), terms)
                else:
                    self.law.log_densities(&point, &column, Steps(0, block.n_steps), terms)
                padding = splat(0) if block.layout.by_lane else (<vd*>self.padding.data)[k]
                for t in range(block.n_steps):
                    # A term that has overflowed may be NaN, which the maximum turns into -inf.
                    term = vmax(terms[t], splat(-INFINITY))
                    term = if_equal(column.values[t], column.values[t], term, column.penalties[t])
                    out[t * stride + k] = term + (padding if index == 0 else out[t * stride + k])
        release(&scratch)

    # Derivatives

    cdef void weigh_evidence(self, Block block, const vd* inputs, const Column* column, Py_ssize_t index, Py_ssize_t k,
                             Point* point, Evidence* out) noexcept nogil:
        """The scores and the information of one column. The scores may be infinite or NaN."""
        cdef vd predictors[MAX_PARAMETERS * BLOCK]
        cdef vd information[MAX_PARAMETERS]
        cdef int t, parameter
        self.read_point(block.layout.by_lane, index, k, point)
        if self.linear:
            self.predict(block, inputs, index, k, predictors)
        else:
            self.law.scores(point, column, Steps(0, block.n_steps), out.scores)
        for t in range(block.n_steps if self.linear else 1):
            if self.linear:
                self.move_point(point, predictors + t, True)
                self.law.scores(point, column, Steps(t, t + 1), out.scores)
            self.law.information(point, information)
            for parameter in range(self.law.n_parameters):
                out.information[parameter * BLOCK + t] = vmin(information[parameter], splat(1e290))
        if self.clip < INFINITY:
            self.clip_scores(block.n_steps, out)

    cdef void clip_scores(self, int n_steps, Evidence* evidence) noexcept nogil:
        """A location's score grows as the deviation does, and a scale's as its square. An event is never wild."""
        cdef double most
        cdef int t, parameter, at
        for parameter in range(self.law.n_parameters):
            if self.forms[parameter].role.kind == PROBABILITY:
                continue
            most = self.clip if self.forms[parameter].role.kind == LOCATION else self.clip * self.clip / sqrt(2)
            for t in range(n_steps):
                at = parameter * BLOCK
                evidence.scores[at + t] = clamp(evidence.scores[at + t],
                                                most * vsqrt(evidence.information[at + (t if self.linear else 0)]))

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Scratch scratch
        cdef const vd* inputs = self.read_inputs(block, &scratch)
        cdef Column column
        cdef Point point
        cdef Evidence evidence
        cdef vd kept[BLOCK]
        cdef vd count
        cdef Py_ssize_t index, k, t
        cdef int parameter
        for index in range(self.n_observed):
            self.read_column(block, index, &column)
            for k in range(block.layout.n_vectors):
                count = splat(0)
                for t in range(block.n_steps):
                    kept[t] = if_equal(column.values[t], column.values[t], weights[t * block.layout.stride + k],
                                       splat(0))
                    count += kept[t]
                self.weigh_evidence(block, inputs, &column, index, k, &point, &evidence)
                for parameter in range(self.law.n_parameters):
                    self.add_cell(block, inputs, parameter, index, k, kept, count, &evidence, statistics)
        release(&scratch)

    cdef inline void add_cell(self, Block block, const vd* inputs, int parameter, Py_ssize_t index, Py_ssize_t k,
                              const vd* weights, vd count, Evidence* evidence, double* statistics) noexcept nogil:
        cdef const Form* form = self.forms + parameter
        cdef Regression cell = cell_of(form, index)
        cdef vd* scores = evidence.scores + parameter * BLOCK
        cdef vd* information = evidence.information + parameter * BLOCK
        cdef vd score = splat(0)
        cdef int t
        if self.linear:
            for t in range(block.n_steps):
                scores[t] = weights[t] * clamp(scores[t], splat(STEEPEST))
                information[t] = weights[t] * information[t]
            regression.add_statistics(block.layout, cell, self.parameters.data, k, block.n_steps,
                                      inputs + form.first_input * PITCH, scores, information, count, statistics)
            return
        for t in range(block.n_steps):
            score += weights[t] * clamp(scores[t], splat(STEEPEST))
        statistics += cell.statistic * self.width
        deposit(block.layout, statistics + COUNT * self.width, k, count)
        deposit(block.layout, statistics + SCORE * self.width, k, score)
        deposit(block.layout, statistics + INFORMATION * self.width, k, count * information[0])

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Layout layout = layout_of(self.n_states, False)
        cdef Block block = Block(layout=layout, n_steps=1, n_columns=self.n_columns, observed=observed)
        cdef Scratch scratch
        cdef const vd* inputs = self.read_inputs(block, &scratch)
        cdef Column column
        cdef Point point
        cdef Evidence evidence
        cdef const Form* form
        cdef vd* rows
        cdef vd score
        cdef Py_ssize_t index, k, j
        cdef int parameter
        for index in range(self.n_observed):
            self.read_column(block, index, &column)
            for k in range(layout.n_vectors):
                self.weigh_evidence(block, inputs, &column, index, k, &point, &evidence)
                for parameter in range(self.law.n_parameters):
                    form = self.forms + parameter
                    rows = <vd*>(out + cell_of(form, index).row * self.width) + k
                    score = clamp(evidence.scores[parameter * BLOCK], splat(STEEPEST))
                    score = if_equal(column.values[0], column.values[0], score, splat(0))
                    if form.is_linear:
                        rows[0] = score
                        for j in range(form.first.n_inputs):
                            rows[(1 + j) * layout.n_vectors] = score * inputs[(form.first_input + j) * PITCH]
                    else:
                        write_constant_slopes(form, &point.parameters[parameter], score, rows, layout.n_vectors)
        release(&scratch)

    cdef void differentiate(self, const double* statistics, double* out) noexcept nogil:
        cdef Point point
        cdef Regression cell
        cdef Py_ssize_t index, k
        cdef int parameter
        for parameter in range(self.law.n_parameters):
            for index in range(self.n_observed):
                cell = cell_of(self.forms + parameter, index)
                if self.forms[parameter].is_linear:
                    regression.differentiate(cell, self.parameters.data, statistics, out)
                    continue
                for k in range(self.width // LANES):
                    self.read_point(False, index, k, &point)
                    write_constant_slopes(self.forms + parameter, &point.parameters[parameter],
                                          (<const vd*>(statistics + (cell.statistic + SCORE) * self.width))[k],
                                          <vd*>(out + cell.row * self.width) + k, self.width // LANES)

    # Estimation

    cdef inline const Form* form_at(self, Py_ssize_t row) noexcept nogil:
        cdef int index = self.law.n_parameters - 1
        while self.forms[index].first.row > row:
            index -= 1
        return self.forms + index

    cdef inline Regression cell_at(self, Py_ssize_t row) noexcept nogil:
        cdef const Form* form = self.form_at(row)
        return cell_of(form, (row - form.first.row) // form.n_rows)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        cdef Regression cell = self.cell_at(row)
        if not self.form_at(row).is_linear:
            return self.form_at(row).role.kind
        return LOCATION if row <= cell.row + cell.n_inputs else DESIGN

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        cdef const Form* form = self.form_at(row)
        cdef Regression cell = self.cell_at(row)
        cdef Py_ssize_t end = cell.row + (1 + cell.n_inputs if form.is_linear else form.n_rows)
        return Span(cell.row, end) if row < end else Span(row, row + 1)

    cdef double link_unit(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        if not self.form_at(row).is_linear or self.form_at(row).role.link == IDENTITY:
            return 0
        return regression.predictor_unit(self.cell_at(row), self.parameters.data, state)

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        cdef Regression cell = self.cell_at(row)
        return regression.coupling(cell, self.parameters.data, row - cell.row, other - cell.row, state)

    cdef void measure(self, double* out) noexcept nogil:
        cdef Point point
        cdef vd information[MAX_PARAMETERS]
        cdef const Form* form
        cdef vd* rows
        cdef vd slope
        cdef Py_ssize_t index, k
        cdef int parameter
        for index in range(self.n_observed):
            for parameter in range(self.law.n_parameters):
                if self.forms[parameter].is_linear:
                    regression.measure(cell_of(self.forms + parameter, index), self.parameters.data, out)
            for k in range(self.width // LANES):
                self.read_point(False, index, k, &point)
                self.law.information(&point, information)
                for parameter in range(self.law.n_parameters):
                    form = self.forms + parameter
                    rows = <vd*>(out + cell_of(form, index).row * self.width) + k
                    if form.is_linear:
                        continue
                    if form.role.kind == PROBABILITY:
                        rows[0] = vsqrt(point.parameters[parameter].value)
                        rows[self.width // LANES] = vsqrt(point.parameters[parameter].complement)
                    else:
                        write_constant_slopes(form, &point.parameters[parameter], vsqrt(information[parameter]),
                                              &slope, 0)
                        rows[0] = over(splat(1), slope)

    cdef bint constrain(self, double* values, const double* previous, const double* is_free,
                        const double* floors) noexcept nogil:
        """A fraction stays under one, and a shape finite."""
        cdef const Form* form
        cdef bint had_to = False
        cdef Py_ssize_t at
        cdef int parameter
        for parameter in range(self.law.n_parameters):
            form = self.forms + parameter
            if form.is_linear or form.role.kind != SCALE:
                continue
            for at in range(form.first.row * self.width, cell_of(form, self.n_observed).row * self.width):
                if is_free[at] and form.role.link != LOG and values[at] >= 1:
                    values[at] = min((1 + previous[at]) / 2, 1 - 1e-15)
                    had_to = True
                elif is_free[at] and values[at] > form.role.largest:
                    values[at] = form.role.largest
                    had_to = True
        return had_to

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Tables tables = Tables(parameters=self.parameters.data, statistics=statistics, prior_count=NULL,
                                    prior_pitch=self.width, is_free=is_free, out=out)
        cdef const Form* form
        cdef Sharing sharing
        cdef Pool pool
        cdef Py_ssize_t column, state
        cdef int parameter
        memcpy(out, self.parameters.data, self.parameters.size * sizeof(double))
        for parameter in range(self.law.n_parameters):
            form = self.forms + parameter
            sharing = form.slopes if form.is_linear else form.level
            pool.n_states = self.n_states if sharing.by_states else 1
            pool.n_regressions = self.n_observed if sharing.by_columns else 1
            pool.shares_intercept = form.level.by_states
            for column in range(self.n_observed // pool.n_regressions):
                tables.prior_count = prior_count + column * self.width
                for state in range(self.n_states // pool.n_states):
                    pool.first_state = state
                    if form.is_linear:
                        regression.take_newton_step(cell_of(form, column), pool, tables, 1, form.role.longest_step)
                    else:
                        self.move_constant(parameter, column, pool, tables)

    cdef void move_constant(self, int parameter, Py_ssize_t first_column, Pool pool, Tables tables) noexcept nogil:
        """The M-step of the cells that share one value."""
        cdef const Form* form = self.forms + parameter
        cdef const double* sums
        cdef double score = 0
        cdef double information = 0
        cdef double total = 0
        cdef double count, prior_count
        cdef Py_ssize_t column, state, row
        for column in range(pool.n_regressions):
            for state in range(pool.first_state, pool.first_state + pool.n_states):
                sums = tables.statistics + cell_of(form, first_column + column).statistic * self.width + state
                count = sums[COUNT * self.width]
                prior_count = tables.prior_count[column * self.width + state]
                if count > 0:
                    total += count + prior_count
                    score += sums[SCORE * self.width]
                    information += sums[INFORMATION * self.width] / count * (count + prior_count)
        cdef Py_ssize_t first = cell_of(form, first_column).row * self.width + pool.first_state
        if not (information > 0 and tables.is_free[first]):
            return
        self.take_step(parameter, first_column, pool.first_state, score / information, total, tables.out + first)
        for column in range(pool.n_regressions):
            for state in range(pool.n_states):
                for row in range(form.n_rows):
                    tables.out[first + (column * form.n_rows + row) * self.width + state] = tables.out[
                        first + row * self.width]

    cdef void take_step(self, int parameter, Py_ssize_t column, Py_ssize_t state, double step, double count,
                        double* cell) noexcept nogil:
        """Move a constant by `step` of its link, to first order. Where EM has a closed form, this is it."""
        cdef Role role = self.forms[parameter].role
        cdef double values[MAX_PARAMETERS]
        cdef double complement, power, factor
        cdef int other
        if role.link == IDENTITY:
            cell[0] += step if fabs(step) < role.longest_step else role.longest_step * step / fabs(step)
        elif role.kind == PROBABILITY:
            complement = cell[self.width]
            cell[self.width] *= max(1 - cell[0] * step, MOST_SHRINKAGE)
            cell[0] *= max(1 + complement * step, MOST_SHRINKAGE)
        elif role.link == LOG:
            for other in range(self.law.n_parameters):
                values[other] = self.points.data[
                    (column * POINT_SIZE + other * (sizeof(Parameter) // sizeof(vd))) * self.width + state]
            if parameter == SPREAD and role.power * step < 0 and not self.law.may_narrow(values, count):
                return
            power = self.law.power(parameter, values)
            factor = max(1 + power * step, MOST_SHRINKAGE)
            if role.power < 0:
                factor = min(max(factor, 1 / MOST_SHAPE_CHANGE), MOST_SHAPE_CHANGE)
            cell[0] *= pow(factor, 1 / power)
        else:
            factor = exp(min(max(step, -role.longest_step), role.longest_step))
            cell[0] = cell[0] * factor / (cell[0] * factor + 1 - cell[0])
