/* The file is sent to a socket that nobody reads, and an asynchronous poll is left as that socket's only owner. Closing
 * the peer wakes the poll, which Linux, from 4.18, finishes on a work queue. The socket and the file go with it. */
#include "system/disposal.h"

#include <linux/aio_abi.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { POLLS_MAX = 4, COMMAND_POLL = 5 };

static bool send_descriptor(int sender, int descriptor) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof descriptor);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    return sendmsg(sender, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == 0;
}

static bool poll_for_hang_up(int receiver) {
    /* Kept, since destroying one waits. A forked child cannot use its parent's. */
    static aio_context_t context;
    static pid_t owner;
    if (owner != getpid()) {
        context = 0;
        if (syscall(SYS_io_setup, POLLS_MAX, &context) != 0)
            return false;
        owner = getpid();
    }
    struct io_event finished[POLLS_MAX];
    syscall(SYS_io_getevents, context, 0L, (long)POLLS_MAX, finished, &(struct timespec){0});
    struct iocb request = {.aio_lio_opcode = COMMAND_POLL, .aio_fildes = (uint32_t)receiver, .aio_buf = POLLHUP};
    return syscall(SYS_io_submit, context, 1L, &(struct iocb *){&request}) == 1;
}

int disposal_hold(int descriptor) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    int sender = ends[0], receiver = ends[1];
    bool is_held = send_descriptor(sender, descriptor) && poll_for_hang_up(receiver);
    close(receiver);
    if (is_held)
        return sender;
    close(sender);
    return -1;
}
