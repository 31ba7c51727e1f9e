/* Preloaded into llama.cpp's programs. They print from a thread that nothing waits for, so on a busy machine they exit
 * with their last lines unwritten. */

void *common_log_main(void) __asm__("_Z15common_log_mainv");
void common_log_flush(void *log) __asm__("_Z16common_log_flushP10common_log");

__attribute__((destructor)) static void flush_log(void) {
    common_log_flush(common_log_main());
}
