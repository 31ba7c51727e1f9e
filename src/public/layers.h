/* ======== A range of layers ======== */

/* infer_eval for a model that was loaded in part. `in` has `hidden_in` floats for each row, and `out` gets `hidden_out`
 * for each unless it is NULL. One range's `out` is the next one's `in`, and starts with the residual stream's `width`
 * floats. Rows can want something only of the range that has the head. */
INFER_API int infer_eval_hidden(infer_context *context, const infer_row *rows, size_t count, const float *in,
                                float *out, infer_error *err);
