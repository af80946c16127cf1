#include "server/http/access.h"

#include <arpa/inet.h>
#include <gnutls/gnutls.h>
#include <strings.h>

#include "server/config.h"
#include "server/system.h"

static td_status add_tokens(struct td_access *access, char *text, const char *path,
                            td_error *error) {
    for (char *rest, *line = strtok_r(text, "\r\n", &rest); line;
         line = strtok_r(NULL, "\r\n", &rest)) {
        const char *token = line + strspn(line, " \t");
        const char *end = token;
        while (*end > ' ' && *end <= '~')
            end++;
        if (end[strspn(end, " \t")] != '\0')
            return td_invalid(error, "%s: a token must be ASCII without spaces", path);
        if (end > token)
            td_buffer_add_format(&access->tokens, "%.*s%c", (int)(end - token), token, '\0');
    }
    TD_TRY(td_buffer_check(&access->tokens, error));
    return access->tokens.length ? TD_OK : td_invalid(error, "%s holds no token", path);
}

td_status td_access_init(struct td_access *access, const struct td_config *config, bool loopback,
                         td_error *error) {
    access->loopback = loopback;
    if (!config->token_file && !loopback && !config->no_auth)
        return td_invalid(error,
                          "--listen %s is beyond loopback, so anyone who can reach it could read "
                          "and change every variable; give --token-file, or --no-auth to allow it",
                          config->listen);
    if (!config->token_file)
        return TD_OK;
    struct td_buffer text = {0};
    td_status status = td_system_read_text(config->token_file, &text, error);
    if (status == TD_OK)
        status = add_tokens(access, text.data, config->token_file, error);
    td_buffer_fini(&text);
    return status;
}

void td_access_fini(struct td_access *access) {
    td_buffer_fini(&access->tokens);
}

// Whether a Host header names this machine in a way that no DNS record can.
static bool is_local_host(const char *host) {
    const bool bracketed = *host == '[';
    char name[INET6_ADDRSTRLEN] = "";
    const size_t length = strcspn(host + bracketed, bracketed ? "]" : ":");
    if (length >= sizeof name)
        return false;
    memcpy(name, host + bracketed, length);
    struct in6_addr six;
    struct in_addr four;
    if (bracketed)
        return inet_pton(AF_INET6, name, &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
    if (inet_pton(AF_INET, name, &four) == 1)
        return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
    return strcasecmp(name, "localhost") == 0;
}

// A page that has pointed its own name at this machine sends matching Host and Origin headers.
// So without a token, which it cannot know, only a local name counts as the server's own.
td_status td_access_check_origin(const struct td_access *access, const char *host,
                                 const char *origin, td_error *error) {
    const bool open = access->tokens.length == 0;
    if (open && access->loopback && host && !is_local_host(host))
        return td_fail(error, TD_PERMISSION_DENIED,
                       "Host is \"%.100s\", but without a token this server answers only to "
                       "localhost and loopback addresses",
                       host);
    const char *scheme_end = origin ? strstr(origin, "://") : NULL;
    const bool own = scheme_end && host && strcasecmp(scheme_end + 3, host) == 0 &&
                     (!open || is_local_host(host));
    if (origin && !own)
        return td_fail(error, TD_PERMISSION_DENIED,
                       "Origin is \"%.100s\", but this server takes no requests from web pages",
                       origin);
    return TD_OK;
}

td_status td_access_check_token(const struct td_access *access, const char *authorization,
                                td_error *error) {
    static const char scheme[] = "Bearer ";
    if (access->tokens.length == 0)
        return TD_OK;
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return td_fail(error, TD_UNAUTHENTICATED,
                       "this server needs a token: send Authorization: Bearer TOKEN");
    const char *given = authorization + strlen(scheme);
    given += strspn(given, " ");
    const size_t length = strlen(given);
    bool known = false;
    const char *end = access->tokens.data + access->tokens.length;
    for (const char *token = access->tokens.data; token < end; token += strlen(token) + 1)
        known |= strlen(token) == length && gnutls_memcmp(token, given, length) == 0;
    return known ? TD_OK : td_fail(error, TD_UNAUTHENTICATED, "the bearer token is wrong");
}
