/* infer.h: run GGUF language models on any Vulkan GPU, or on the CPU. */
