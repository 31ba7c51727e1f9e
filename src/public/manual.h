/*
infer.h: run GGUF language models on any Vulkan GPU, or on the CPU. The licence is at the end.

A WHOLE PROGRAM

    #define INFER_IMPLEMENTATION
    #include "infer.h"
    #include <stdio.h>

    int main(void) {
        infer_error err;
        infer_model *model = infer_load("model.gguf", NULL, &err); // on the best device
        infer_context *chat = model ? infer_context_new(model, NULL, &err) : NULL;
        const char *text;
        if (chat && infer_say(chat, "Why is the sky blue?", &err))
            while ((text = infer_next(chat, &err))) fputs(text, stdout); // whole UTF-8 characters
        if (err.code) fprintf(stderr, "%s\n", err.message);
        infer_context_free(chat);
        infer_model_free(model);
        return err.code != INFER_OK;
    }

  Build it with `cc -O2 app.c -lm`, as C99 or C++11 or later. The GPU needs Vulkan's headers (1.3 or later) to build,
  and a Vulkan 1.2 driver to run. Nothing of Vulkan is linked, and without either the program runs on the CPU.

IN A LARGER PROJECT

  Give the library a file of its own, infer.c, and build that with -O2 even in debug builds. It then compiles once, and
  stays fast. Everywhere else, include the header with no macro.

    #define INFER_IMPLEMENTATION
    #include "infer.h"

IN A GAME

  With `nonblocking` in infer_context_options, call infer_next once a frame. It does about 4 ms of work, or hands
  that to the GPU, and returns "" until there is text. infer_options.vulkan lets it share your device and queue.

    A loading screen       infer_loader_new, and then infer_loader_wait once a frame.
    A character            One context each, on one model. Begin it with infer_add_message(context, "system", ...).
    A long conversation    `max_length` bounds its memory, and `when_full` lets it go on past that.
    A reply as JSON        infer_constraint_from_schema, infer_set_sampling, and then infer_json_parse on the content.
    Tools                  infer_set_chat, and the `calls` of infer_context_reply.
    Cancelling             Stop calling infer_next. From another thread, use `should_stop`.
    A saved game           infer_messages_to_json is small and suits any model. infer_state_save resumes at once.

MACROS

  Define them before the header is included. None changes a public struct.

    INFER_IMPLEMENTATION   Compile the library in this file.
    INFER_STATIC           Give every function internal linkage.
    INFER_NO_VULKAN        Leave out the GPU back end and its shaders.
    INFER_NO_THREADS       Start no threads.
    INFER_NO_STDIO         Leave out the functions that take a path. Models load from memory.
    INFER_NO_CHAT          Leave out conversations and the template engine.

  These three report through the `log` callback of infer_host, and cost nothing when left undefined.

    INFER_DEBUG            Trace pipelines, dispatches and transfers. Use Vulkan's validation layer if it is there.
    INFER_MEMORY_DEBUG     Log each allocation and release, with its purpose and the running totals. Report leaks.
    INFER_CHECK_RESULTS    Compare each step with the scalar reference, and name the first that differs. Slow.

WHAT IT RUNS

  GGUF versions 2 and 3, with any weights that infer_type names, of the families Llama, Mistral, Qwen, Gemma, gpt-oss,
  Phi, Granite, SmolLM, GPT-2, LFM2, DeepSeek, Nemotron-H and BERT. Any other file gives an error that names what is
  missing. It does not download or train models, or read images or sound.

ITS PROMISE

  Any file gives a model or an error. Any allocation or Vulkan call may fail. A NULL handle, a bad token id or a prompt
  that is too long is an error too. It never leaks, exits, aborts or prints, and has no mutable globals and no
  environment variables of its own. 256 KB of stack is enough.

  The one exception is a mapped file that is cut short or becomes unreadable while in use, for which the system ends the
  program. Where that can happen, set `unmapped` in infer_files.

The declarations below are the rest of the manual.
*/
