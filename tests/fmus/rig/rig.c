/* A test rig with a known solution, which misbehaves on request. It serves FMI 1 co-simulation
 * and both interfaces of FMI 2 and 3, as rig.h selects.
 *
 *   x' = u                                 the integral of the input
 *   y' = cos t - stiffness (y - sin t)     sin t, however stiff
 *   h'' = -gravity                         a ball that bounces at h = 0
 *   every period: ticks counts, and held samples u
 */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include "rig.h"

enum { OK, WARNING, DISCARD, ERROR };
enum { X, Y, H, V, DX, DY, DH, DV, U, HELD, STIFFNESS, GRAVITY, PERIOD, FAULT_TIME, RESOURCE, CALLS,
       COUNT, GEAR, ECHO, TICKS, FAULT, RUNS, ENABLED, NEAR_ONE, W, W2, TWICE, TWICE2, VALUES };
enum { NONE, CRASH, HANG, ASSERTION, NOT_A_NUMBER, TERMINATE, SLOW, NOISE, CRASH_ON_FREE, CHATTER,
       BLOW_UP, EXIT, SPIN, NO_START, LEAK };

#if VERSION == 3
typedef void (*Logger)(void *, int, const char *, const char *);
#else
typedef void (*Logger)(void *, const char *, int, const char *, const char *, ...);
#endif

typedef struct {
    double v[VALUES], time, resource;
    bool continuous, below, positive, paused;
    Logger log;
} Rig;

static int runs; /* Outlives instances, like the state of a Simulink FMU. */

static int fail(Rig *r, const char *message) {
#if VERSION == 3
    r->log(NULL, ERROR, "logStatusError", message);
#else
    r->log(NULL, "rig", ERROR, "logStatusError", "%s", message);
#endif
    return ERROR;
}

static int fault(Rig *r) { return r->time >= r->v[FAULT_TIME] ? (int)r->v[FAULT] : NONE; }

static int compute(Rig *r) {
    double *v = r->v;
    v[CALLS]++;
    v[DX] = fault(r) == CHATTER ? (r->positive ? -1 : 1) : fault(r) == BLOW_UP ? 1 + v[X] * v[X] : v[U];
    v[DY] = cos(r->time) - v[STIFFNESS] * (v[Y] - sin(r->time));
    v[DH] = v[V];
    v[DV] = -v[GRAVITY];
    v[ECHO] = v[ENABLED] * v[COUNT] * v[GEAR];
    v[TWICE] = 2 * v[W];
    v[TWICE2] = 2 * v[W2];
    v[RUNS] = runs;
    switch (fault(r)) {
    case CRASH: puts("about to crash"); *(volatile int *)NULL = 0; break;
    case HANG: for (;;) puts("still here");
    case ASSERTION: return fail(r, "pressure is 100% too \x1b[31mhigh");
    case NOT_A_NUMBER: v[HELD] = NAN; break;
    case SLOW: for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 1000;) {} break;
    case NOISE: puts("noise"); fputs("more noise\n", stderr); break;
    case EXIT: exit(3);
    }
    return OK;
}

static double next_tick(Rig *r) { return r->v[PERIOD] * (r->v[TICKS] + 1); }

/* Positive only while x is within 0.02 of 1. */
static double window(Rig *r) { return 0.02 - fabs(r->v[X] - 1); }

static void update(Rig *r) {
    double *v = r->v;
    if (v[H] < 0 && !r->below) v[V] *= -0.7;
    r->below = v[H] < 0;
    r->positive = v[X] > 0;
    v[NEAR_ONE] = window(r) > 0;
    if (v[PERIOD] > 0 && r->time >= next_tick(r)) {
        v[TICKS]++;
        v[HELD] = v[U];
    }
}

static int reset(Rig *r) {
    memset(r->v, 0, sizeof r->v);
    r->v[H] = r->v[GEAR] = r->v[W2] = 1;
    r->v[RESOURCE] = r->resource;
    r->time = r->continuous = r->below = r->paused = 0;
    return OK;
}

static Rig *create(Logger log, const char *folder, const char *file) {
    char path[4096];
    Rig *r = calloc(1, sizeof(Rig));
    if (!strncmp(folder, "file://", 7)) folder += folder[9] == ':' ? 8 : 7; /* file:///C:/ */
    snprintf(path, sizeof path, "%s%s", folder, file);
    FILE *resource = fopen(path, "r");
    r->log = log;
    if (!resource || fscanf(resource, "%lf", &r->resource) != 1) {
        fail(r, "no licence");
        return NULL;
    }
    fclose(resource);
    reset(r);
    return r;
}

static void destroy(Rig *r) {
    if (r->v[FAULT] == CRASH_ON_FREE) abort();
    free(r);
}

static int begin(Rig *r) {
    runs++;
    if (r->v[FAULT] == LEAK) memset(malloc(10000), 1, 10000);
    if (VERSION > 1) r->v[U] = 0; /* As Simulink forgets inputs that were set too early. */
    return r->v[FAULT] == NO_START ? fail(r, "no steady state") : OK;
}

/* Euler's method. */
static int step(Rig *r, double time, double length) {
    if (fabs(time - r->time) > 1e-9) return fail(r, "the step does not begin where the last ended");
    if (FIXED_STEP && length != FIXED_STEP) return fail(r, "the step is not the fixed one");
    if (compute(r)) return ERROR;
    for (int i = X; i <= V; i++) r->v[i] += length * r->v[DX + i];
    r->time = time + length;
    update(r);
    return OK;
}

#define WIDTH(reference) ((reference) == W || (reference) == TWICE ? 2 : 1)
#define ACCESS(Name, Type) \
    EXPORT int FMI(Get##Name)(Rig *r, const unsigned *references, size_t n, Type *values) { \
        if (compute(r)) return ERROR; \
        for (size_t i = 0; i < n; i++) \
            for (int k = 0; k < WIDTH(references[i]); k++) *values++ = (Type)r->v[references[i] + k]; \
        return OK; \
    } \
    EXPORT int FMI(Set##Name)(Rig *r, const unsigned *references, size_t n, const Type *values) { \
        for (size_t i = 0; i < n; i++) { \
            if (r->continuous && references[i] != U && references[i] != W) \
                return fail(r, "a discrete input was set outside an event"); \
            for (int k = 0; k < WIDTH(references[i]); k++) r->v[references[i] + k] = *values++; \
        } \
        return OK; \
    }

#if VERSION == 1
typedef struct { Logger log; void *allocate, *release, *finished; } Callbacks;
ACCESS(Real, double) ACCESS(Integer, int) ACCESS(Boolean, char)
EXPORT Rig *FMI(InstantiateSlave)(char *name, char *guid, char *location, char *mime, double timeout,
                                  char visible, char interactive, Callbacks callbacks) {
    return create(callbacks.log, location, "/resources/number.txt");
}
EXPORT int FMI(InitializeSlave)(Rig *r) { return begin(r); }
EXPORT int FMI(ResetSlave)(Rig *r) { return reset(r); }
EXPORT void FMI(FreeSlaveInstance)(Rig *r) { destroy(r); }
EXPORT int FMI(DoStep)(Rig *r, double time, double length) { return step(r, time, length); }
#else

static int derivatives(Rig *r, double *dx) {
    int status = compute(r);
    memcpy(dx, r->v + DX, 4 * sizeof *dx);
    return status;
}

EXPORT int FMI(Reset)(Rig *r) { return reset(r); }
EXPORT void FMI(FreeInstance)(Rig *r) { destroy(r); }
EXPORT int FMI(EnterInitializationMode)(Rig *r) { return begin(r); }
EXPORT int FMI(EnterEventMode)(Rig *r) { r->continuous = false; return OK; }
EXPORT int FMI(EnterContinuousTimeMode)(Rig *r) { r->continuous = true; return OK; }
EXPORT int FMI(SetTime)(Rig *r, double time) { r->time = time; return OK; }
EXPORT int FMI(SetContinuousStates)(Rig *r, double *x) { memcpy(r->v, x, 4 * sizeof *x); return OK; }
EXPORT int FMI(GetContinuousStates)(Rig *r, double *x) { memcpy(x, r->v, 4 * sizeof *x); return OK; }
EXPORT int FMI(GetEventIndicators)(Rig *r, double *z) {
    z[0] = r->v[H];
    z[1] = window(r);
    z[2] = r->v[FAULT] == CHATTER ? r->v[X] : 1;
    z[3] = r->v[FAULT] == TERMINATE || r->v[FAULT] == SPIN ? r->time - r->v[FAULT_TIME] : 1;
    return OK;
}
#endif

#if VERSION == 2
typedef struct { int again, terminate, nominals, states, timed; double time; } EventInfo;
ACCESS(Real, double) ACCESS(Integer, int) ACCESS(Boolean, int)
EXPORT Rig *FMI(Instantiate)(char *name, int kind, char *guid, char *resources, Logger *callbacks) {
    return create(*callbacks, resources, "/number.txt");
}
EXPORT int FMI(GetDerivatives)(Rig *r, double *dx) { return derivatives(r, dx); }
EXPORT int FMI(NewDiscreteStates)(Rig *r, EventInfo *info) {
    update(r);
    *info = (EventInfo){fault(r) == SPIN, fault(r) == TERMINATE, 0, 1, r->v[PERIOD] > 0, next_tick(r)};
    return OK;
}
EXPORT int FMI(DoStep)(Rig *r, double time, double length) {
    return step(r, time, length) ? ERROR : fault(r) == TERMINATE ? DISCARD : OK;
}
EXPORT int FMI(GetBooleanStatus)(Rig *r, int kind, int *value) { *value = kind == 3; return OK; }
EXPORT int FMI(GetRealStatus)(Rig *r, int kind, double *value) { *value = r->time; return OK; }
#endif

#if VERSION == 3
ACCESS(Float64, double) ACCESS(Float32, float) ACCESS(Int32, int32_t) ACCESS(Int16, int16_t)
ACCESS(Int64, int64_t) ACCESS(Boolean, bool)
EXPORT Rig *FMI(InstantiateModelExchange)(char *name, char *token, char *resources, bool visible,
                                          bool logging, void *environment, Logger log) {
    return create(log, resources, "number.txt");
}
EXPORT Rig *FMI(InstantiateCoSimulation)(char *name, char *token, char *resources, bool visible,
                                         bool logging, bool events, bool early, void *required,
                                         size_t count, void *environment, Logger log) {
    return create(log, resources, "number.txt");
}
EXPORT int FMI(GetContinuousStateDerivatives)(Rig *r, double *dx) { return derivatives(r, dx); }
EXPORT int FMI(UpdateDiscreteStates)(Rig *r, bool *again, bool *terminate, bool *nominals,
                                     bool *states, bool *timed, double *time) {
    update(r);
    *again = fault(r) == SPIN, *terminate = fault(r) == TERMINATE, *nominals = false, *states = true;
    *timed = r->v[PERIOD] > 0, *time = next_tick(r);
    return OK;
}
/* Returns early twice for each step: once at the same time, and once half way. */
EXPORT int FMI(DoStep)(Rig *r, double time, double length, bool final, bool *event, bool *terminate,
                       bool *early, double *reached) {
    static int phase;
    phase = FIXED_STEP ? 2 : r->paused ? phase + 1 : 0;
    int status = step(r, time, length * phase / 2);
    *early = r->paused = phase < 2;
    *event = false, *terminate = fault(r) == TERMINATE, *reached = r->time;
    return status;
}
#endif
