#include "public/manual.h"

#ifndef INFER_H
#define INFER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "public/base.h"

#include "public/gguf.h"

#include "public/tokenizer.h"
#include "public/json.h"
#include "public/template.h"
#include "public/constraint.h"

#include "public/device.h"

#include "public/model.h"

#include "public/sampling.h"

#include "public/context.h"

#include "public/generate.h"

#include "public/chat.h"

#ifdef __cplusplus
}
#endif

#endif /* INFER_H */

#if defined(INFER_IMPLEMENTATION) && !defined(INFER__IMPLEMENTED)
#define INFER__IMPLEMENTED

/* ---- base ---- */
#include "base/prelude.h"
#include "base/utf8.c"
#include "base/error.c"
#include "base/memory.c"
#include "base/arena.c"
#include "base/text_buffer.c"
#include "base/file.c"
#include "base/new_file.c"
#include "base/threads.c"
#include "base/hash.c"
#include "base/decimal.c"
#include "base/json.c"

/* ---- formats ---- */
#include "formats/half.c"
#include "formats/types.c"
#include "formats/value.c"
#include "formats/names.c"
#include "formats/gguf_read.c"
#include "formats/gguf_get.c"
#include "formats/gguf_write.c"
#include "formats/quantize.c"

/* ---- text ---- */
#include "text/unicode_data.h"
#include "text/unicode.c"
#include "text/pretokenizer.c"
#include "text/vocabulary.c"
#include "text/special_tokens.c"
#include "text/merges.c"
#include "text/tokenizer.c"
#include "text/wordpiece.c"
#include "text/encode.c"
#include "text/decode.c"
#include "text/grammar/matcher.h"
#include "text/grammar/terms.c"
#include "text/grammar/grammar.c"
#include "text/grammar/characters.c"
#include "text/grammar/scanner.c"
#include "text/grammar/gbnf.c"
#include "text/grammar/pattern.c"
#include "text/grammar/automaton.c"
#include "text/grammar/numbers.c"
#include "text/grammar/formats.c"
#include "text/grammar/references.c"
#include "text/grammar/schema_read.c"
#include "text/grammar/schema_logic.c"
#include "text/grammar/schema_write.c"
#include "text/grammar/recognizer.c"
#include "text/grammar/token_trie.c"
#include "text/grammar/matcher.c"
#include "text/grammar/mask.c"
#include "text/grammar/constraint.c"
#ifndef INFER_NO_CHAT
#include "text/chat.h"
#include "text/template/value.c"
#include "text/template/order.c"
#include "text/template/print.c"
#include "text/template/format.c"
#include "text/template/operators.c"
#include "text/template/strings.c"
#include "text/template/collections.c"
#include "text/template/builtins.c"
#include "text/template/expressions.c"
#include "text/template/statements.c"
#include "text/template/render.c"
#include "text/reply_values.c"
#include "text/reply_calls.c"
#include "text/reply.c"
#include "text/chat_prompt.c"
#endif

/* ---- model ---- */
#include "model/plan.h"
#include "model/backend.h"
#include "model/cells.c"
#include "model/architectures.c"
#include "model/builder.c"
#include "model/rope.c"
#include "model/plan.c"

/* ---- cpu ---- */
#include "cpu/runner.h"
#include "cpu/reference.c"
#include "cpu/portable.c"
#include "cpu/steps.c"
#include "cpu/backend.c"

/* ---- vulkan ---- */
#include "vulkan/detect.h"
#ifdef INFER__VULKAN
#include "vulkan/shader_interface.h"
#include "vulkan/loader.c"
#include "vulkan/adapter.c"
#include "vulkan/device.c"
#include "vulkan/pipeline.c"
#include "vulkan/commands.c"
#include "vulkan/probe.c"
#include "vulkan/weights.c"
#include "vulkan/constants.c"
#include "vulkan/upload.c"
#include "vulkan/tiling.c"
#include "vulkan/attention_tiling.c"
#include "vulkan/runner.h"
#include "vulkan/batch_table.c"
#include "vulkan/lower.c"
#include "vulkan/record.c"
#include "vulkan/run.c"
#include "vulkan/pages.c"
#include "vulkan/runner.c"
#include "vulkan/backend.c"
#endif

/* ---- engine ---- */
#include "engine/devices.c"
#include "engine/cache.c"
#include "engine/candidates.c"
#include "engine/penalties.c"
#include "engine/stages.c"
#include "engine/sampler.c"
#include "engine/profile.c"
#include "engine/check.c"
#include "engine/engine.c"
#include "engine/shift.c"
#include "engine/draft.c"

/* ---- api ---- */
#include "api/model.c"
#include "api/reply.c"
#include "api/stream.c"
#include "api/conversation.c"
#include "api/conversation_json.c"
#include "api/context.c"
#include "api/prompt.c"
#include "api/chat.c"
#include "api/generate.c"
#include "api/state_format.c"
#include "api/state.c"

/* ---- data ---- */
#ifdef INFER__VULKAN
#include "vulkan/modules.c"
#endif

#undef infer__fail
#endif /* INFER_IMPLEMENTATION */
