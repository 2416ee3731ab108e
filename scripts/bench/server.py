"""A loopback server with just enough of the API for kchurn, kubectl and k9s to list and watch pods.

Run as `python -m scripts.bench.server PODS [CLAIMED]`; it prints its port.
With CLAIMED, lists say that there are that many pods.
"""

import asyncio
import contextlib
import json
import sys
import time

from aiohttp import web

from scripts.bench.pods import Pods

BATCHES_A_SECOND = 1000  # an API server flushes as soon as it has nothing more to send


def _resource(name, kind, namespaced, verbs):
    return {"name": name, "singularName": kind.lower(), "kind": kind, "namespaced": namespaced, "verbs": verbs}


FIXED = {
    "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.3"},
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": []},
    "/api/v1": {
        "kind": "APIResourceList",
        "groupVersion": "v1",
        "resources": [
            _resource("pods", "Pod", True, ["get", "list", "watch"]),
            _resource("namespaces", "Namespace", False, ["get", "list"]),
        ],
    },
    "/api/v1/namespaces": {"kind": "NamespaceList", "apiVersion": "v1", "metadata": {}, "items": []},
    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews": {
        "kind": "SelfSubjectAccessReview",
        "apiVersion": "authorization.k8s.io/v1",
        "status": {"allowed": True},
    },
}


class Server:
    def __init__(self, count, claimed=0):
        self.pods, self.claimed, self.watchers = Pods(count), claimed, []

    async def handle(self, request):
        if request.path == "/api/v1/pods":
            return await (self.watch if request.query.get("watch") in ("true", "1") else self.list)(request)
        if request.path == "/play":
            return await self.play(int(request.query["events"]), int(request.query["rate"]))
        if request.path == "/watchers":
            return web.json_response(len(self.watchers))
        return web.json_response(
            FIXED.get(request.path, {"kind": "Status", "code": 404}), status=200 if request.path in FIXED else 404
        )

    async def list(self, request):
        states, start = self.pods.states, int(request.query.get("continue", 0))
        whole = request.query.get("resourceVersion") == "0" or "limit" not in request.query
        end = len(states) if whole else min(start + int(request.query["limit"]), len(states))
        metadata = {"resourceVersion": str(self.pods.version)}
        if end < len(states):
            metadata |= {"continue": str(end), "remainingItemCount": (self.claimed or len(states)) - end}
        head = json.dumps({"kind": "PodList", "apiVersion": "v1", "metadata": metadata})[:-1].encode()
        body = b'%s,"items":[%s]}' % (head, b",".join(map(self.pods.body, states[start:end])))
        return web.Response(body=body, content_type="application/json")

    async def watch(self, request):
        if "sendInitialEvents" in request.query:
            return web.json_response({"kind": "Status", "code": 422}, status=422)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        self.watchers.append(response)
        try:
            await asyncio.Future()
        finally:
            self.watchers.remove(response)

    async def play(self, events, rate):
        """Sends at `rate`, or as much more slowly as the reader makes it."""
        began, batch = time.monotonic(), max(rate // BATCHES_A_SECOND, 1)
        for sent in range(0, events, batch):
            await asyncio.sleep(began + sent / rate - time.monotonic())
            lines = b"".join(
                b'{"type":"MODIFIED","object":%s}\n' % self.pods.write() for _ in range(min(batch, events - sent))
            )
            for watcher in list(self.watchers):
                with contextlib.suppress(ConnectionError):
                    await watcher.write(lines)
        return web.json_response(time.monotonic() - began)


async def main():
    runner = web.ServerRunner(web.Server(Server(*map(int, sys.argv[1:])).handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main())
