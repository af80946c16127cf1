"""Names reach the server unchanged, whatever a proxy does to paths."""

import subprocess

import pytest

import tensord

# Each is what a proxy could make of some of the others.
NAMES = [
    *("m/k", "m//k", "m///k", "/m/k", "m/k/", "/", "//", "m", "k"),
    *("m%2Fk", "m%252Fk", "m%", "%6D", "m\\k", "m%5Ck", "m/%2E/k", "x/%2E%2E/m"),
    *(
        "m;k",
        "m?k",
        "m#k",
        "m+k",
        "m k",
        "m%20k",
        "m&name=k",
        "m=k",
        " m",
        "m ",
        "M",
        "é",
        "e\u0301",
    ),
]
PROXIES = {
    "prefix": "location /ps/ {{ proxy_pass {url}/; {host} }}",
    "rewrite": "location /ps/ {{ rewrite ^/ps(/.*) $1 break; proxy_pass {url}; {host} }}",
    # This one passes the decoded path on, so that the server decodes it a second time.
    "capture": "location ~ ^/ps(/.*) {{ proxy_pass {url}$1$is_args$args; {host} }}",
}


@pytest.fixture(params=PROXIES)
def proxied(request, client, start_nginx):
    """The URL of `client`'s server behind nginx."""
    host = "proxy_set_header Host localhost;"
    return start_nginx(PROXIES[request.param].format(url=client.urls[0], host=host)) + "/ps"


def contents(client):
    return {variable.name: int(variable.read()) for variable in client.variables()}


def test_the_client_reaches_each_name_and_no_other(client, proxied):
    through, expected = tensord.connect(proxied), {}
    for number, name in enumerate(NAMES):
        assert name not in through
        assert through.create(name, number).name == name
        expected[name] = number
    assert contents(client) == contents(through) == expected
    for name in NAMES:
        listed = {variable.name for variable in through.variables(name)}
        assert listed == {other for other in expected if other.startswith(name)}
        through.delete(name)
        del expected[name]
        assert {variable.name for variable in client.variables()} == set(expected)


def test_curl_reaches_each_name_with_the_name_in_the_query(client, proxied):
    for number, name in enumerate(NAMES):
        client.create(name, number)
    for position, name in enumerate(NAMES):
        command = ["curl", "-fsS", "-X", "DELETE", "-G", "--data-urlencode", f"name={name}"]
        subprocess.run([*command, f"{proxied}/v1/variable"], check=True)
        assert {variable.name for variable in client.variables()} == set(NAMES[position + 1 :])


def test_a_proxy_that_drops_the_query_changes_nothing(client, start_nginx):
    client.create("m", 1)
    url = start_nginx(f"location ~ ^/ps(/.*) {{ proxy_pass {client.urls[0]}$1; }}")
    with pytest.raises(tensord.InvalidArgument, match=r"\?name="):
        tensord.connect(f"{url}/ps").delete("m")
    assert contents(client) == {"m": 1}
