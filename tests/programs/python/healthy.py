"""Real libraries at rest and at work. Each goes on for ever."""

import asyncio
import multiprocessing
import threading
import time

from case import park, play, say


def pool(load):
    """kind: none"""
    workers = multiprocessing.get_context("fork").Pool(4)
    say("ready")
    while load == "busy":
        workers.map(time.sleep, [0.01] * 7 + [0.3])
    workers.map(abs, range(99))
    threading.Event().wait()


def asyncio_server(load):
    """kind: none"""

    async def serve(reader, writer):
        while line := await reader.readline():
            writer.write(await asyncio.to_thread(bytes.upper, line))

    async def main():
        server = await asyncio.start_server(serve, "127.0.0.1", 0)
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        say("ready")
        while True:
            writer.write(b"ping\n")
            await reader.readline()
            await (asyncio.sleep(0.002) if load == "busy" else server.serve_forever())

    asyncio.run(main())


def jupyter_kernel(load):
    """kind: none"""
    from jupyter_client.manager import start_new_kernel

    _manager, client = start_new_kernel(startup_timeout=120)
    say("ready")
    while True:
        client.execute_interactive("import time; print(sum(range(9999))); time.sleep(0.05)", output_hook=id)
        if load != "busy":
            park()


def data_loader(load):
    """kind: none"""
    import torch

    torch.set_num_threads(1)
    samples = torch.utils.data.TensorDataset(torch.randn(256, 32))
    loader = torch.utils.data.DataLoader(samples, batch_size=8, num_workers=2)
    model = torch.nn.Linear(32, 1)
    say("ready")
    while True:
        for (batch,) in loader:
            model(batch).sum().backward()
            # A long step leaves the workers with nothing to do.
            time.sleep(0.01 if load == "busy" else 3)


if __name__ == "__main__":
    play(globals())
