"""The client behind proxies: a real nginx, and a mock that sends whatever HTTP allows."""

import re
import socket
import time

import numpy as np
import pytest
from helpers import Proxy, assert_same, random_bits

import tensord

TIMED_OUT = b"HTTP/1.1 408 Request Time-out\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


def page(status, body=b"<html>", kind=b"text/html"):
    head = b"HTTP/1.1 %d No\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n"
    return head % (status, kind, len(body)) + body


def refusal(status, code):
    return page(status, b'{"error":{"code":"%b","message":"no"}}' % code, b"application/json")


def without_length(head):
    return re.sub(rb"\r\nContent-Length: \d+", b"", head)


def chunked(head, body):
    if b" 204 " in head:
        return head, body
    pieces = [body[:3], body[3:40], body[40:70_000], body[70_000:]]
    chunks = b"".join(b"%X;note=1\r\n%b\r\n" % (len(piece), piece) for piece in pieces if piece)
    return without_length(head) + b"\r\ntransfer-encoding: Chunked", chunks + b"0\r\nA: b\r\n\r\n"


def until_close(head, body):
    return without_length(head).replace(b"HTTP/1.1", b"HTTP/1.0"), body


# How each form rewrites a reply's head and body, and whether the connection then closes.
FORMS = {
    "chunked": (chunked, False),
    "interim": (
        lambda h, b: (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nA: b\r\n\r\n" + h, b),
        False,
    ),
    "upper case": (lambda h, b: (re.sub(rb"\n[\w-]+: ", lambda n: n[0].upper(), h), b), False),
    "no reason": (lambda h, b: (re.sub(rb"^(\S+ \d+ )[^\r]*", rb"\1", h), b), False),
    "1.0 kept alive": (
        lambda h, b: (b"HTTP/1.0" + h[8:] + b"\r\nConnection: keep-alive", b),
        False,
    ),
    "1.0": (lambda h, b: (b"HTTP/1.0" + h[8:], b), True),
    "1.0 until close": (until_close, True),
    "close": (lambda h, b: (h + b"\r\nConnection: Close", b), True),
}


class RewritingProxy(Proxy):
    """Rewrites every reply. The first `cuts` of them lose their last 20 bytes, and end there."""

    cuts = 0

    def __init__(self, url, form):
        self._rewrite, self._closes = FORMS[form]
        super().__init__(url)

    def _answer(self, peer, request):
        self.requests.append(request)
        head, _, body = self._forward(request).partition(b"\r\n\r\n")
        reply = b"\r\n\r\n".join(self._rewrite(head, body))
        if self.cuts:
            self.cuts -= 1
            peer.sendall(reply[:-20])
            return False
        peer.sendall(reply)
        if self._closes:
            peer.shutdown(socket.SHUT_WR)
            self.requests += filter(None, [peer.recv(100)])  # the client must send no more here
        return not self._closes


def use_every_kind_of_reply(client, folder):
    data = random_bits((2000, 40), "float32")
    table, counter = client.create("table", data), client.create("counter", 0)
    assert_same(table.read(), data)
    assert_same(client.ops.Gather(params=table, indices=np.arange(0)), data[:0])
    with client.batch() as batch:
        batch.ops.AssignAdd(ref=counter, value=1)
        rows = batch.ops.Gather(params=table, indices=[5, 7])
    assert_same(rows.result(), data[[5, 7]])
    client.ops.AssignAdd(ref=counter, value=1)
    with pytest.raises(tensord.InvalidArgument, match="2000"):
        client.ops.Gather(params=table, indices=[2000])
    client.export(folder / "file")
    table.delete()
    client.load(folder / "file", if_exists="keep")
    assert_same(client["table"].read(), data)
    assert counter.read() == 2


@pytest.fixture
def proxy(urls):
    with Proxy(urls[3]) as proxy:
        yield proxy


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_reply_is_read_at_the_first_try(urls, tmp_path, form):
    with RewritingProxy(urls[3], form) as proxy:
        client = tensord.connect(proxy.url, timeout=10)
        use_every_kind_of_reply(client, tmp_path)
        client.delete("counter", if_match=client["counter"].read_with_etag()[1])
        closes = FORMS[form][1]
        assert proxy.connections == (len(proxy.requests) if closes else 2)  # export takes one


@pytest.mark.parametrize("form", ["chunked", "1.0", "1.0 until close"])
def test_a_reply_that_is_cut_short_is_retried_in_every_form(urls, form):
    with RewritingProxy(urls[3], form) as proxy:
        client = tensord.connect(proxy.url, timeout=10)
        proxy.cuts = 2
        variable = client.create("v", np.arange(9))
        proxy.cuts = 2
        assert client.ops.AssignAdd(ref=variable, value=np.arange(9)).version_seen == 2
        proxy.cuts = 2
        assert_same(variable.read(), 2 * np.arange(9))


# What a retry can meet that says nothing about an earlier try, and the error that it causes.
NO_VERDICT = [
    (refusal(401, b"unauthenticated"), tensord.Unauthenticated),
    (refusal(403, b"permission_denied"), tensord.PermissionDenied),
    (page(404), tensord.ProtocolError),
    (page(413), tensord.TooLarge),
]
BROKEN = [(reply, tensord.ProtocolError) for reply in (page(500), page(200, b"x" * 20), b"SSH-2\n")]


@pytest.mark.parametrize(("reply", "cause"), NO_VERDICT + BROKEN)
def test_only_the_server_can_refuse_a_write_that_may_have_arrived(proxy, reply, cause):
    client = tensord.connect(proxy.url)
    variable = client.create("v", 0)
    proxy.faults.extend(["drop reply", reply])
    with pytest.raises(tensord.OutcomeUnknown) as caught:
        client.ops.AssignAdd(ref=variable, value=1)
    assert type(caught.value.__cause__) is cause
    assert str(caught.value.__cause__) in str(caught.value)
    proxy.faults.extend(["drop reply", reply])
    with pytest.raises(cause):
        variable.read()
    assert variable.read() == 1


@pytest.mark.parametrize(("reply", "cause"), BROKEN)
def test_a_broken_reply_to_a_first_try_leaves_its_outcome_unknown(proxy, reply, cause):
    client = tensord.connect(proxy.url)
    proxy.faults.append(reply)
    with pytest.raises(tensord.OutcomeUnknown) as caught:
        client.create("v", 0)
    assert type(caught.value.__cause__) is cause


@pytest.mark.parametrize("before", [[], [TIMED_OUT]])
@pytest.mark.parametrize(("reply", "error"), NO_VERDICT)
def test_anyone_can_refuse_a_write_that_has_not_arrived(proxy, before, reply, error):
    client = tensord.connect(proxy.url)
    proxy.faults.extend([*before, reply])
    with pytest.raises(error):
        client.create("v", 0)
    assert "v" not in client


def test_the_servers_answer_to_a_retry_is_final(proxy):
    client = tensord.connect(proxy.url)
    variable = client.create("v", 0)
    proxy.faults.append("drop reply")
    with pytest.raises(tensord.AlreadyExists):
        client.create("v", 0)
    proxy.faults.extend(["drop reply", refusal(410, b"results_lost")])
    with pytest.raises(tensord.OutcomeUnknown) as caught:
        client.ops.AssignAdd(ref=variable, value=1)
    assert caught.value.status == 410


@pytest.mark.parametrize("last_words", [b"", TIMED_OUT])
def test_a_write_is_not_sent_on_a_connection_that_closed_while_idle(last_words):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"127.0.0.1:{listener.getsockname()[1]}"
        client = tensord.connect(url, check_shards=False, retry_timeout=0.05)
        with listener.accept()[0] as peer:
            peer.sendall(last_words)
    time.sleep(0.01)
    with pytest.raises(tensord.Unavailable, match="refused") as caught:
        client.create("v", 0)
    assert caught.type is tensord.Unavailable


class ResettingProxy(Proxy):
    def _serve(self, peer):
        with peer:
            peer.recv(100)


def test_an_upload_that_is_always_reset_names_the_likely_limit(urls):
    with ResettingProxy(urls[3]) as proxy:
        client = tensord.connect(proxy.url, check_shards=False, retry_timeout=0.05)
        with pytest.raises(tensord.Unavailable, match="client_max_body_size") as caught:
            client.create("v", np.zeros(8_000_000))
    assert caught.type is tensord.Unavailable  # no try was sent whole


@pytest.mark.parametrize(
    "directives",
    [
        "",
        "keepalive_requests 2;",
        "gzip on; gzip_types *;",
        # A filter drops the Content-Length, so replies are chunked, or else end with a close.
        "sub_filter_types *; sub_filter not-in-any-reply x;",
        "sub_filter_types *; sub_filter not-in-any-reply x; chunked_transfer_encoding off;",
    ],
)
def test_everything_passes_through_nginx(urls, start_nginx, tmp_path, directives):
    url = start_nginx(f"location / {{ proxy_pass {urls[3]}; {directives} }}")
    use_every_kind_of_reply(tensord.connect(url, timeout=10, retry_timeout=0), tmp_path)


@pytest.mark.parametrize("lingering", ["on", "off"])  # off resets the upload
@pytest.mark.parametrize("size", [1_100_000, 64_000_000])
def test_nginxs_limit_on_bodies_is_named(urls, start_nginx, lingering, size):
    url = start_nginx(f"lingering_close {lingering}; location / {{ proxy_pass {urls[3]}; }}")
    client = tensord.connect(url, retry_timeout=5)
    with pytest.raises(tensord.TooLarge, match="1 MB unless client_max_body_size"):
        client.create("v", np.zeros(size, "u1"))
    assert "v" not in client
