/* An agent with no Python, shell or shared library. Each invocation's body is one order, such as "read /etc/hosts". */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char request[65536];

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static int copy(int from, FILE *to) {
    char piece[4096];
    ssize_t size;
    if (from < 0) return -1;
    while ((size = read(from, piece, sizeof piece)) > 0) fwrite(piece, 1, size, to);
    return close(from);
}

static int obey(char *rest, char **arguments, FILE *out) {
    char *order = strsep(&rest, " "), *subject = strsep(&rest, " ");
    if (!strcmp(order, "arguments")) {
        while (*arguments) fprintf(out, "%s\n", *arguments++);
    } else if (!strcmp(order, "environment")) {
        for (char **variable = environ; *variable; variable++) fprintf(out, "%s\n", *variable);
    } else if (!strcmp(order, "folder")) {
        fputs(get_current_dir_name(), out);
    } else if (!strcmp(order, "read")) {
        return copy(open(subject, O_RDONLY), out);
    } else if (!strcmp(order, "write")) {
        int file = open(subject, O_WRONLY | O_CREAT | O_TRUNC, 0644);
        return file < 0 || write(file, rest, strlen(rest)) < 0 ? -1 : close(file);
    } else if (!strcmp(order, "list")) {
        DIR *folder = opendir(subject);
        if (!folder) return -1;
        for (struct dirent *entry; (entry = readdir(folder));)
            if (entry->d_name[0] != '.') fprintf(out, "%s\n", entry->d_name);
        closedir(folder);
    } else if (!strcmp(order, "send")) { /* to a port on the sandbox's own loopback */
        struct sockaddr_in address = loopback(atoi(subject));
        int peer = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(peer, (void *)&address, sizeof address) || write(peer, rest, strlen(rest)) < 0) return -1;
        return copy(peer, out);
    } else if (!strcmp(order, "allocate")) {
        for (int mebibytes = atoi(subject); mebibytes--;) memset(malloc(1 << 20), 1, 1 << 20);
        sleep(60);
    }
    return 0;
}

/* The request's body, once all of it has come. */
static char *receive(int client) {
    ssize_t size = 0, more;
    while ((more = read(client, request + size, sizeof request - size - 1)) > 0) {
        request[size += more] = 0;
        char *body = strstr(request, "\r\n\r\n"), *length = strcasestr(request, "content-length:");
        if (body && (int)strlen(body + 4) >= (length && length < body ? atoi(length + 15) : 0)) return body + 4;
    }
    return NULL;
}

int main(int count, char **arguments) {
    struct sockaddr_in address = loopback(atoi(getenv("PORT")));
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    signal(SIGPIPE, SIG_IGN);
    address.sin_addr.s_addr = htonl(INADDR_ANY);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 16)) return 1;
    fputs("listening, in C\n", stderr);
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        char *body = receive(client);
        if (!body) continue;
        char *answer;
        size_t size;
        FILE *out = open_memstream(&answer, &size);
        if (*body && obey(body, arguments, out)) fprintf(out, "failed: %s", strerror(errno));
        fclose(out);
        dprintf(client, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n");
        dprintf(client, "Content-Length: %zu\r\n\r\n%s", size, answer);
        free(answer);
    }
}
