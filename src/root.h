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

#include "public/matrix.h"

#include "public/tokenizer.h"
#include "public/json.h"
#include "public/template.h"
#include "public/constraint.h"

#include "public/device.h"

#include "public/vulkan.h"

#include "public/placement.h"

#include "public/model.h"

#include "public/loader.h"

#include "public/sampling.h"

#include "public/context.h"

#include "public/layers.h"

#include "public/generate.h"

#include "public/chat.h"

#include "public/scheduler.h"

#include "public/embed.h"

#include "public/adapter.h"

#ifdef __cplusplus
}
#endif

#endif /* INFER_H */

#if defined(INFER_IMPLEMENTATION) && !defined(INFER__IMPLEMENTED)
#define INFER__IMPLEMENTED

/* Each layer uses only those before it. */
#include "base/files.h"
#include "formats/files.h"
#include "text/files.h"
#include "model/files.h"
#include "simd/files.h"
#include "cpu/files.h"
INFER__BEGIN_COLD
#include "vulkan/files.h"
INFER__END_COLD
#include "engine/files.h"
INFER__BEGIN_COLD
#include "place/files.h"
#include "api/files.h"
INFER__END_COLD

/* The data come last. */
#ifdef INFER__VULKAN
#include "vulkan/modules.c"
#endif

INFER__RESTORE_SETTINGS
#undef infer__fail
#endif /* INFER_IMPLEMENTATION */
