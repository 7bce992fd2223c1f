/* Diagnostics on stderr, a line each, from any thread. Like stderr itself, the log belongs to the
 * process. Until log_start is called it shows warnings and errors. */
#pragma once

#include "lib/base/error.h"

enum log_level { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG };

/* `program` begins every line and must live for ever. Call it before starting threads. */
void log_start(const char *program, enum log_level level);
bool log_shows(enum log_level level);
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_error(...) log_line(LOG_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)
