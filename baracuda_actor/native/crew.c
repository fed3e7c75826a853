/* The threads of a staged copy. */
#include "crew.h"

#include <string.h>

static int64_t start_of(Crew *crew, int64_t piece) {
    if (piece == crew->load.count) return crew->load.size;
    return crew->load.bounds ? crew->load.bounds[piece] : piece * crew->piece_size;
}

static bool succeeded(Crew *crew, int code) {
    if (code) crew->code = code;
    return !code;
}

static void start_on_device(Crew *crew, int64_t piece, Buffer *buffer) {
    Lane *lane = crew->lane;
    int64_t start = start_of(crew, piece), size = start_of(crew, piece + 1) - start;
    char *device = crew->load.device + start;
    int code = crew->is_upload ? crew->copy(device, buffer->memory, size, lane->stream)
                               : crew->copy(buffer->memory, device, size, lane->stream);
    if (succeeded(crew, code) && lane->group->on_device)
        succeeded(crew, lane->group->driver.record(buffer->event, lane->stream));
}

/* It first waits until the device has done with the buffer. */
static void move_on_host(Crew *crew, int64_t piece, Buffer *buffer) {
    Group *group = crew->lane->group;
    int code = group->on_device ? group->driver.synchronize_event(buffer->event) : 0;
    if (!succeeded(crew, code)) return;
    int64_t start = start_of(crew, piece), size = start_of(crew, piece + 1) - start;
    if (crew->load.convert)
        succeeded(crew, crew->load.convert(crew->load.context, piece, buffer->memory));
    else if (crew->is_upload)
        memcpy(buffer->memory, crew->load.host + start, size);
    else
        memcpy(crew->load.host + start, buffer->memory, size);
}

static void take_pieces(Crew *crew, Buffer buffers[2]) {
    int64_t count = crew->load.count;
    for (int64_t turn = 0, last = -1; last < count && !crew->code; turn ^= 1) {
        if (!succeeded(crew, halted(crew->lane->group))) return;
        int64_t piece = crew->taken++;
        if (piece < count && crew->is_upload) move_on_host(crew, piece, &buffers[turn]);
        if (piece < count) start_on_device(crew, piece, &buffers[turn]);
        if (last >= 0 && !crew->is_upload) move_on_host(crew, last, &buffers[!turn]);
        last = piece;
    }
}

int crew_move(Crew *crew, Load load) {
    crew->load = load;
    crew->taken = crew->code = 0;
    int helpers = crew->helpers, woken = helpers < load.count ? helpers : load.count - 1;
    for (int i = 0; i < woken; i++) sem_post(&crew->start);
    take_pieces(crew, crew->buffers[0]);
    for (int i = 0; i < woken; i++) await_post(&crew->done);
    return crew->code;
}

int crew_move_bytes(Crew *crew, char *device, char *host, int64_t size) {
    int64_t count = (size + crew->piece_size - 1) / crew->piece_size;
    return crew_move(crew, (Load){.device = device, .host = host, .size = size, .count = count});
}

/* A helper that is dismissed wakes the next. */
void crew_help(Crew *crew) {
    Buffer *buffers = crew->buffers[++crew->helpers];
    for (await_post(&crew->start); !crew->dismissed; await_post(&crew->start)) {
        take_pieces(crew, buffers);
        sem_post(&crew->done);
    }
    sem_post(&crew->start);
}

void crew_dismiss(Crew *crew) {
    crew->dismissed = true;
    sem_post(&crew->start);
}
