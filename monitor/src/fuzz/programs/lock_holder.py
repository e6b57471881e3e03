# Two threads wait for the main thread's lock, and one for their task.
import concurrent.futures, contextlib, ctypes, sys, threading, time
class Store: pass
store = Store()
store.lock = threading.Lock()
@contextlib.contextmanager
def locked():
    with store.lock: yield
def save():
    with locked(): pass
with locked():
    pool = concurrent.futures.ThreadPoolExecutor(2)
    threading.Thread(target=[pool.submit(save) for _ in range(3)][2].result).start()
    while len([it for it in sys._current_frames().values() if it.f_code.co_name in ('locked', 'wait')]) < 3:
        time.sleep(0.05)
    print(ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, '_PyRuntime')), sys.version_info.minor, flush=True)
    sys.stdin.read()
