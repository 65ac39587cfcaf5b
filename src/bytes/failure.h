/* Cython cannot define a function that takes a format and its arguments. */
#ifndef KF_FAILURE_H
#define KF_FAILURE_H

#include <stdarg.h>
#include <stdio.h>

typedef struct {
    int fault, error_number;
    long long offset;
    void *raised;
    char message[400];
} kf_failure;

__attribute__((format(printf, 4, 5), cold, unused)) static int
kf_fail(kf_failure *failure, int fault, long long offset, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    failure->fault = fault;
    failure->offset = offset;
    return -1;
}

#endif
