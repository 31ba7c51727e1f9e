/* Splits a reply into reasoning, content and tool calls while it streams. Text is held back only while it may begin a
 * marker or a call, or is white space that one may follow. */

enum { INFER__IN_CONTENT, INFER__IN_REASONING, INFER__IN_CALL /* or in a Harmony header */ };

typedef enum infer__marker {
    INFER__MARKER_NONE,
    INFER__MARKER_UNSURE, /* the text ends in what may become one */
    INFER__MARKER_REASONING,
    INFER__MARKER_CONTENT,
    INFER__MARKER_CALL
} infer__marker;

static void infer__reply_start(infer__reply *reply, infer__heap *heap, const infer__reply_format *format,
                               const infer_json *tools) {
    INFER__ZERO(*reply);
    reply->heap = heap;
    reply->format = *format;
    reply->tools = tools && tools->count ? tools : NULL;
    reply->state = format->starts_in_reasoning ? INFER__IN_REASONING : INFER__IN_CONTENT;
    reply->drops_space = format->starts_in_reasoning;
}

static void infer__reply_free(infer__reply *reply) {
    infer__reply_drop_calls(reply, 0);
    infer__release(reply->heap, reply->calls);
    infer__release(reply->heap, reply->reasoning.data);
    infer__release(reply->heap, reply->content.data);
    infer__release(reply->heap, reply->held.data);
    infer__release(reply->heap, reply->held_marks.data);
    INFER__ZERO(*reply);
}

/* Moves the held text up to `end` into the part being written. */
static int infer__reply_place(infer__reply *reply, size_t end, infer_error *err) {
    infer__text_buffer *part = reply->state == INFER__IN_REASONING ? &reply->reasoning : &reply->content;
    for (; reply->placed < end; reply->placed++) {
        const char *byte = &reply->held.data[reply->placed];
        if (reply->held_marks.data[reply->placed] && !reply->keeps_control) continue;
        if (reply->drops_space && infer__is_blank(*byte)) continue;
        if (!infer__text_append(part, reply->heap, byte, 1, err)) return 0;
        reply->drops_space = reply->follows_call = 0;
    }
    return 1;
}

/* Goes on from `at` in another part, and drops what was held before it. */
static void infer__reply_switch(infer__reply *reply, int state, size_t at) {
    reply->state = state;
    reply->placed = reply->searched = at;
    reply->drops_space = !(state == INFER__IN_REASONING ? reply->reasoning : reply->content).length;
}

/* The marker at `searched`, of those that mean something here, and its size. */
static infer__marker infer__reply_marker(const infer__reply *reply, int is_final, size_t *size) {
    const infer__reply_format *format = &reply->format;
    const int is_harmony = format->calls == INFER__CALLS_HARMONY, in_content = reply->state == INFER__IN_CONTENT;
    const int at_start = !reply->reasoning.length && !reply->content.length && !reply->call_count;
    const int may_call =
        in_content && (reply->tools || is_harmony) && (format->calls != INFER__CALLS_LLAMA || !reply->content.length);
    const struct {
        const char *text;
        int needs_control;
        infer__marker marker;
    } candidates[] = {
        {at_start ? format->reasoning_open : NULL, format->reasoning_uses_control, INFER__MARKER_REASONING},
        {!in_content || is_harmony ? format->reasoning_close : NULL, format->reasoning_uses_control,
         INFER__MARKER_CONTENT},
        {may_call ? format->call_open : NULL, format->calls_use_control, INFER__MARKER_CALL},
        {may_call && is_harmony ? "<|channel|>" : NULL, format->calls_use_control, INFER__MARKER_CALL},
        {may_call && is_harmony && at_start ? "to=" : NULL, 0, INFER__MARKER_CALL},
        {may_call && format->calls == INFER__CALLS_LLAMA && reply->follows_call ? ";" : NULL, 0,
         INFER__MARKER_CONTENT}};
    const char *at = reply->held.data + reply->searched;
    const size_t left = reply->held.length - reply->searched;
    for (size_t i = 0; i < INFER__COUNT(candidates); i++) {
        const char *text = candidates[i].text;
        if (!text || *text != *at || (candidates[i].needs_control && !reply->held_marks.data[reply->searched]))
            continue;
        *size = strlen(text);
        if (memcmp(at, text, INFER__MIN(*size, left)) != 0) continue;
        if (*size <= left) return candidates[i].marker;
        if (!is_final) return INFER__MARKER_UNSURE;
    }
    return INFER__MARKER_NONE;
}

/* Reads from a call's marker, and returns the state that follows, or INFER__IN_CALL if the text is malformed. */
static int infer__reply_read_call(infer__reply *reply, infer__call_reader *r) {
    const char *close = reply->format.call_close;
    if (reply->format.calls == INFER__CALLS_HARMONY) {
        infer_string recipient = {"", 0};
        int is_analysis = 0;
        const int has_header = infer__harmony_header(r, &recipient, &is_analysis);
        if (!recipient.length && (has_header || r->at == r->end))
            return is_analysis ? INFER__IN_REASONING : INFER__IN_CONTENT;
        if (!has_header || !reply->tools || !infer__call_with_object(r, infer__call_begin(r, recipient)))
            return INFER__IN_CALL;
    } else if (!infer__call_body(r)) {
        return INFER__IN_CALL;
    }
    if (!close || infer__call_accept(r, close)) return INFER__IN_CONTENT;
    /* A whole call may lack its closing marker where the reply ends or the next call begins. */
    infer__call_skip_blanks(r);
    const int ends_here =
        r->at == r->end || infer__call_sees(r, reply->format.call_open) || infer__call_sees(r, "<|end|>");
    return ends_here ? INFER__IN_CONTENT : INFER__IN_CALL;
}

/* Reading a long call again at every token would take quadratic time, so it waits for a sign that it has ended. */
static int infer__reply_is_worth_trying(const infer__reply *reply, size_t added) {
    const size_t size = reply->held.length - reply->searched;
    const char *sign = reply->format.call_close ? reply->format.call_close : reply->format.call_open;
    if (size < 256 || size >= 2 * reply->tried) return 1;
    const char *recent = reply->held.data + reply->held.length - INFER__MIN(size, added + strlen(sign) - 1);
    return reply->format.calls != INFER__CALLS_LLAMA && strstr(recent, sign);
}

/* Settles the call at `searched`, if the text held is enough to. */
static int infer__reply_try_call(infer__reply *reply, int is_final, infer_error *err) {
    const size_t earlier_calls = reply->call_count;
    infer__call_reader r;
    INFER__ZERO(r);
    r.at = reply->held.data + reply->searched;
    r.end = reply->held.data + reply->held.length;
    r.reply = reply;
    const int next = infer__reply_read_call(reply, &r), is_unfinished = r.looked_past_end && !is_final;
    if (r.error.code || is_unfinished || next == INFER__IN_CALL) infer__reply_drop_calls(reply, earlier_calls);
    if (r.error.code && err) *err = r.error;
    reply->tried = reply->held.length - reply->searched;
    if (r.error.code || is_unfinished) return !r.error.code;
    if (next == INFER__IN_CALL) {
        /* It is content after all, with its control tokens. Calls that follow it are still found. */
        reply->state = INFER__IN_CONTENT;
        if (!infer__reply_place(reply, reply->searched, err)) return 0;
        reply->keeps_control = reply->format.calls != INFER__CALLS_LLAMA;
        return infer__reply_place(reply, ++reply->searched, err);
    }
    infer__reply_switch(reply, next, (size_t)(r.at - reply->held.data));
    reply->keeps_control = 0;
    reply->follows_call = reply->call_count > earlier_calls;
    if (reply->follows_call || reply->drops_space) return 1;
    /* A second Harmony message in the same part begins a line, in the place of its header's last byte. */
    reply->held.data[--reply->placed] = '\n';
    reply->held_marks.data[reply->placed] = 0;
    return 1;
}

static int infer__reply_advance(infer__reply *reply, int is_final, infer_error *err) {
    while (reply->searched < reply->held.length) {
        if (reply->state == INFER__IN_CALL) {
            if (!infer__reply_try_call(reply, is_final, err)) return 0;
            if (reply->state == INFER__IN_CALL) return 1;
            continue;
        }
        size_t size = 0;
        const infer__marker marker = infer__reply_marker(reply, is_final, &size);
        if (marker == INFER__MARKER_UNSURE) return 1;
        if (marker == INFER__MARKER_CALL) {
            reply->state = INFER__IN_CALL;
        } else if (marker != INFER__MARKER_NONE) {
            infer__reply_switch(reply, marker == INFER__MARKER_REASONING ? INFER__IN_REASONING : INFER__IN_CONTENT,
                                reply->searched + size);
        } else {
            const infer__reply_format *format = &reply->format;
            const int may_drop_blanks =
                reply->state == INFER__IN_REASONING || format->calls == INFER__CALLS_HARMONY ||
                (!reply->content.length && format->reasoning_open) ||
                (reply->tools && format->calls && (format->calls != INFER__CALLS_LLAMA || !reply->content.length));
            const int waits = may_drop_blanks && infer__is_blank(reply->held.data[reply->searched]);
            reply->searched++;
            if (!waits && !infer__reply_place(reply, reply->searched, err)) return 0;
        }
    }
    return 1;
}

static int infer__reply_push(infer__reply *reply, const char *text, size_t size, int is_control, infer_error *err) {
    infer__text_buffer *held = &reply->held, *marks = &reply->held_marks;
    if (reply->placed) {
        marks->length = held->length -= reply->placed;
        memmove(held->data, held->data + reply->placed, held->length + 1);
        memmove(marks->data, marks->data + reply->placed, marks->length);
        reply->searched -= reply->placed;
        reply->placed = 0;
    }
    marks->length = held->length;
    if (!infer__text_append(marks, reply->heap, text, size, err) ||
        !infer__text_append(held, reply->heap, text, size, err))
        return 0;
    memset(marks->data + marks->length - size, is_control != 0, size);
    if (reply->state == INFER__IN_CALL && !infer__reply_is_worth_trying(reply, size)) return 1;
    return infer__reply_advance(reply, 0, err);
}

static int infer__reply_finish(infer__reply *reply, infer_error *err) {
    if (!infer__reply_advance(reply, 1, err)) return 0;
    if (reply->state == INFER__IN_REASONING || reply->follows_call) reply->placed = reply->held.length;
    return infer__reply_place(reply, reply->held.length, err);
}
