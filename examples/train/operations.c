/* The operations of a llama, each beside its derivative. */
#include "train.h"

static matrix whole(const node *of, float *data) {
    return (matrix){data, of->rows, of->columns, of->columns, 1};
}

static float dot(const float *a, const float *b, size_t count) {
    float sum = 0;
    for (size_t i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static void add_scaled(float *sum, const float *term, float scale, size_t count) {
    for (size_t i = 0; i < count; i++) sum[i] += scale * term[i];
}

void softmax(float *row, size_t count) {
    float most = row[0], total = 0;
    for (size_t i = 0; i < count; i++) most = fmaxf(most, row[i]);
    /* The floor keeps subnormal numbers, which are slow, out of the products. */
    for (size_t i = 0; i < count; i++) total += row[i] = expf(fmaxf(row[i] - most, -30));
    for (size_t i = 0; i < count; i++) row[i] /= total;
}

/* ---- The row of a for each token ---- */

static void embed(node *out) {
    const size_t n = out->columns;
    for (size_t t = 0; t < out->rows; t++) add_scaled(out->value + t * n, out->a->value + out->ids[t] * n, 1, n);
}

static void embed_back(node *out) {
    const size_t n = out->columns;
    for (size_t t = 0; t < out->rows; t++) add_scaled(out->a->gradient + out->ids[t] * n, out->gradient + t * n, 1, n);
}

/* ---- Each row of a over its root mean square, times the gains b ---- */

static float inverse_rms(const float *x, size_t n) {
    return 1 / sqrtf(dot(x, x, n) / n + NORM_EPSILON);
}

static void normalize(node *out) {
    for (size_t n = out->columns, at = 0; at < out->rows * n; at += n) {
        const float *x = out->a->value + at, scale = inverse_rms(x, n);
        for (size_t i = 0; i < n; i++) out->value[at + i] = x[i] * scale * out->b->value[i];
    }
}

static void normalize_back(node *out) {
    for (size_t n = out->columns, at = 0; at < out->rows * n; at += n) {
        const float *x = out->a->value + at, *dy = out->gradient + at, scale = inverse_rms(x, n);
        const float along_x = dot(dy, out->value + at, n) * scale / n;
        for (size_t i = 0; i < n; i++) {
            out->a->gradient[at + i] += scale * (dy[i] * out->b->value[i] - x[i] * along_x);
            out->b->gradient[i] += dy[i] * x[i] * scale;
        }
    }
}

/* ---- a times the weights b, which have a row for each output ---- */

static void project(node *out) {
    add_product(whole(out, out->value), whole(out->a, out->a->value), transposed(whole(out->b, out->b->value)));
}

static void project_back(node *out) {
    const matrix dy = whole(out, out->gradient);
    add_product(whole(out->a, out->a->gradient), dy, whole(out->b, out->b->value));
    add_product(whole(out->b, out->b->gradient), transposed(dy), whole(out->a, out->a->value));
}

/* ---- RoPE: each pair of a turns by an angle that grows with the position. `saved` has the cosines and sines ---- */

static void add_turned(const node *out, float *sum, const float *x, float direction) {
    for (size_t head = 0; head < out->rows * out->columns; head += HEAD_SIZE) {
        const float *turns = out->saved + head / out->columns * HEAD_SIZE;
        for (size_t i = 0; i < HEAD_SIZE; i += 2) {
            const float cosine = turns[i], sine = turns[i + 1] * direction, u = x[head + i], v = x[head + i + 1];
            sum[head + i] += u * cosine - v * sine;
            sum[head + i + 1] += u * sine + v * cosine;
        }
    }
}

static void rotate(node *out) {
    add_turned(out, out->value, out->a->value, 1);
}

static void rotate_back(node *out) {
    add_turned(out, out->a->gradient, out->gradient, -1);
}

/* ---- Causal attention of the queries a to the keys b and values c. `saved` has each head's square of shares ---- */

static matrix head_of(const node *out, float *data, size_t head) {
    return (matrix){data + head * HEAD_SIZE, out->rows, HEAD_SIZE, out->columns, 1};
}

static matrix square(const node *out, size_t index) {
    return (matrix){out->saved + index * out->rows * out->rows, out->rows, out->rows, out->rows, 1};
}

static void attend(node *out) {
    for (size_t head = 0, n = out->rows; head < out->columns / HEAD_SIZE; head++) {
        const matrix shares = square(out, head);
        memset(shares.data, 0, n * n * sizeof(float));
        add_product(shares, head_of(out, out->a->value, head), transposed(head_of(out, out->b->value, head)));
        for (size_t t = 0; t < n; t++) {
            float *row = shares.data + t * n;
            for (size_t i = 0; i < n; i++) row[i] = i <= t ? row[i] / sqrtf(HEAD_SIZE) : 0;
            softmax(row, t + 1);
        }
        add_product(head_of(out, out->value, head), shares, head_of(out, out->c->value, head));
    }
}

static void attend_back(node *out) {
    const size_t n = out->rows, heads = out->columns / HEAD_SIZE;
    const matrix slopes = square(out, heads); /* of the loss by the shares, and then by the scores */
    for (size_t head = 0; head < heads; head++) {
        const matrix shares = square(out, head), dy = head_of(out, out->gradient, head);
        add_product(head_of(out, out->c->gradient, head), transposed(shares), dy);
        memset(slopes.data, 0, n * n * sizeof(float));
        add_product(slopes, dy, transposed(head_of(out, out->c->value, head)));
        for (size_t at = 0; at < n * n; at += n) {
            const float mean = dot(shares.data + at, slopes.data + at, n);
            for (size_t i = at; i < at + n; i++)
                slopes.data[i] = shares.data[i] * (slopes.data[i] - mean) / sqrtf(HEAD_SIZE);
        }
        add_product(head_of(out, out->a->gradient, head), slopes, head_of(out, out->b->value, head));
        add_product(head_of(out, out->b->gradient, head), transposed(slopes), head_of(out, out->a->value, head));
    }
}

/* ---- SwiGLU: silu(a) times b ---- */

static float sigmoid(float x) {
    return 1 / (1 + expf(fminf(-x, 30)));
}

static void gate(node *out) {
    const float *a = out->a->value, *b = out->b->value;
    float *y = out->value;
    for (size_t i = 0, n = out->rows * out->columns; i < n; i++) y[i] = a[i] * sigmoid(a[i]) * b[i];
}

static void gate_back(node *out) {
    const float *a = out->a->value, *b = out->b->value, *dy = out->gradient;
    float *da = out->a->gradient, *db = out->b->gradient;
    for (size_t i = 0, n = out->rows * out->columns; i < n; i++) {
        const float open = sigmoid(a[i]);
        da[i] += dy[i] * b[i] * open * (1 + a[i] * (1 - open));
        db[i] += dy[i] * a[i] * open;
    }
}

/* ---- a + b ---- */

static void add(node *out) {
    add_scaled(out->value, out->a->value, 1, out->rows * out->columns);
    add_scaled(out->value, out->b->value, 1, out->rows * out->columns);
}

static void add_back(node *out) {
    add_scaled(out->a->gradient, out->gradient, 1, out->rows * out->columns);
    add_scaled(out->b->gradient, out->gradient, 1, out->rows * out->columns);
}

const operation EMBED = {embed, embed_back}, NORMALIZE = {normalize, normalize_back}, PROJECT = {project, project_back},
                ROTATE = {rotate, rotate_back}, ATTEND = {attend, attend_back}, GATE = {gate, gate_back},
                ADD = {add, add_back};
