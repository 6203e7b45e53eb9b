/*
 * Sessions are never resumed: connections are long-lived, and a resumed session would outlive the
 * reload that withdrew its authority.
 */
#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "net/address.h"

struct mr_tls {
    atomic_size_t references;
    SSL_CTX *context;      /* fixed after creation */
    bool verify_host_name; /* likewise */
};

const char *mr_tls_take_error(void)
{
    unsigned long error = ERR_get_error();
    ERR_clear_error();
    const char *reason =
        ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
    return reason ? reason : "no cause was given";
}

static mr_status bad_file(const char *setting, const char *path)
{
    return mr_fail(MR_EINVAL, "cannot use %s %s: %s", setting, path, mr_tls_take_error());
}

static mr_status create(const SSL_METHOD *method, struct mr_tls **out)
{
    ERR_clear_error();
    struct mr_tls *tls = calloc(1, sizeof *tls);
    SSL_CTX *context = SSL_CTX_new(method);
    if (!tls || !context) {
        SSL_CTX_free(context);
        free(tls);
        return mr_out_of_memory();
    }
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* A cut-off stream is safe to take for an ended one, because a partial frame is discarded. */
    SSL_CTX_set_options(context,
                        SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_ENABLE_PARTIAL_WRITE |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    /* Each authority that the user names is trusted, whether or not it is a root. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    /* With no pass phrase at all, OpenSSL would ask for one on the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");

    atomic_init(&tls->references, 1);
    tls->context = context;
    *out = tls;
    return MR_OK;
}

/* Without a file of its own, the key is looked for beside the certificate. */
static mr_status load_identity(SSL_CTX *context, const char *certificate, const char *key)
{
    if (!key)
        key = certificate;
    if (SSL_CTX_use_certificate_chain_file(context, certificate) != 1)
        return bad_file("tlsCertificate", certificate);
    if (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return bad_file("tlsKey", key);
    return MR_OK;
}

static mr_status configure_server(SSL_CTX *context, const struct mr_listener_options *options)
{
    if (!options->certificate)
        return mr_fail(MR_EINVAL, "a TLS listener needs tlsCertificate and tlsKey");
    if (options->need_client_auth && !options->client_ca)
        return mr_fail(MR_EINVAL, "needClientAuth needs tlsClientCa");
    mr_status status = load_identity(context, options->certificate, options->key);
    if (status != MR_OK || !options->client_ca)
        return status;

    if (SSL_CTX_load_verify_file(context, options->client_ca) != 1)
        return bad_file("tlsClientCa", options->client_ca);
    /* Browsers and Java choose among their certificates by these names. */
    SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(options->client_ca));
    int insist = options->need_client_auth ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | insist, NULL);
    return MR_OK;
}

static mr_status configure_client(SSL_CTX *context, const struct mr_connection_options *options)
{
    if (options->key && !options->certificate)
        return mr_fail(MR_EINVAL, "tlsKey needs tlsCertificate");
    if (options->verify_peer) {
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
        if (options->ca && SSL_CTX_load_verify_file(context, options->ca) != 1)
            return bad_file("tlsCa", options->ca);
        if (!options->ca && SSL_CTX_set_default_verify_paths(context) != 1)
            return mr_out_of_memory();
    }
    return options->certificate ? load_identity(context, options->certificate, options->key)
                                : MR_OK;
}

static mr_status hand_over(struct mr_tls *tls, mr_status status, struct mr_tls **out)
{
    if (status == MR_OK)
        *out = tls;
    else
        mr_tls_release(tls);
    return status;
}

mr_status mr_tls_for_server(const struct mr_listener_options *options, struct mr_tls **out)
{
    struct mr_tls *tls;
    mr_status status = create(TLS_server_method(), &tls);
    if (status != MR_OK)
        return status;
    return hand_over(tls, configure_server(tls->context, options), out);
}

mr_status mr_tls_for_client(const struct mr_connection_options *options, struct mr_tls **out)
{
    struct mr_tls *tls;
    mr_status status = create(TLS_client_method(), &tls);
    if (status != MR_OK)
        return status;
    tls->verify_host_name = options->verify_host_name;
    return hand_over(tls, configure_client(tls->context, options), out);
}

struct mr_tls *mr_tls_retain(struct mr_tls *tls)
{
    atomic_fetch_add_explicit(&tls->references, 1, memory_order_relaxed);
    return tls;
}

void mr_tls_release(struct mr_tls *tls)
{
    if (!tls || atomic_fetch_sub_explicit(&tls->references, 1, memory_order_acq_rel) != 1)
        return;
    SSL_CTX_free(tls->context);
    free(tls);
}

struct ssl_ctx_st *mr_tls_context(struct mr_tls *tls)
{
    return tls->context;
}

static bool expect_host(const struct mr_tls *tls, SSL *ssl, const char *host)
{
    if (!mr_address_is_literal(host) && !SSL_set_tlsext_host_name(ssl, host))
        return false;
    return !tls->verify_host_name || SSL_set1_host(ssl, host);
}

mr_status mr_tls_start_session(struct mr_tls *tls, int socket, const char *host, SSL **out)
{
    ERR_clear_error();
    SSL *ssl = SSL_new(tls->context);
    if (!ssl || !SSL_set_fd(ssl, socket) || (host && !expect_host(tls, ssl, host))) {
        SSL_free(ssl);
        return mr_fail(MR_EIO, "cannot start TLS: %s", mr_tls_take_error());
    }
    SSL_set_read_ahead(ssl, 1); /* or each record costs two reads */
    if (host)
        SSL_set_connect_state(ssl);
    else
        SSL_set_accept_state(ssl);
    *out = ssl;
    return MR_OK;
}
