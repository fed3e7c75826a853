/* A crew moves an array between ordinary memory and the device, for one lane and one way.
 *
 * The lane's thread and its helpers share out the pieces. Each has two pinned buffers: while it
 * fills or empties one, the device copies the other. Plain bytes need no GIL, which would idle the
 * bus whenever the event loop held it.
 */
#pragma once

#include "lane.h"

typedef struct {
    char *memory;
    void *event; /* is recorded behind the device's last copy of it */
} Buffer;

/* Either plain bytes at `host`, or pieces between `bounds` that `convert` fills or empties. */
typedef struct {
    char *device, *host;
    int64_t size, count;
    const int64_t *bounds;
    int (*convert)(void *context, int64_t piece, char *buffer);
    void *context;
} Load;

typedef struct {
    Lane *lane;
    int (*copy)(void *to, const void *from, size_t size, void *stream);
    int is_upload;
    int64_t piece_size;
    Buffer (*buffers)[2];
    atomic_int helpers; /* that have come to work */
    atomic_bool dismissed;
    sem_t start, done;
    Load load;
    _Atomic int64_t taken; /* of its pieces */
    atomic_int code;       /* of a call that failed, or 1 if the lanes have halted */
} Crew;

/* These two give the driver's status. A download has arrived by then, and an upload is queued. */
int crew_move(Crew *crew, Load load);
int crew_move_bytes(Crew *crew, char *device, char *host, int64_t size);
void crew_help(Crew *crew);
void crew_dismiss(Crew *crew);
