/*
 * The limit for any broker: it copies bytes from a producer's socket to a consumer's, and parses
 * nothing. Connections come in pairs, the consumer first. Usage: relay PORT
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static void copy(int from, int to)
{
    static char bytes[256 * 1024];
    for (;;) {
        ssize_t size = recv(from, bytes, sizeof bytes, 0);
        if (size <= 0 || send(to, bytes, (size_t)size, MSG_NOSIGNAL) != size)
            return;
    }
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: relay PORT\n", stderr);
        return 2;
    }
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtoul(argv[1], NULL, 10)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int on = 1, listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, 2) != 0) {
        perror("relay: cannot listen");
        return 1;
    }
    for (;;) {
        int consumer = accept(listener, NULL, NULL);
        int producer = accept(listener, NULL, NULL);
        if (consumer < 0 || producer < 0) {
            perror("relay: cannot accept");
            return 1;
        }
        copy(producer, consumer);
        close(producer);
        close(consumer);
    }
}
