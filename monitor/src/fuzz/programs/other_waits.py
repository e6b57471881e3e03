# One thread for each other kind of wait.
import ctypes, multiprocessing, queue, sys, threading, time
class Store:
    __slots__ = ['lock']
store = Store()
store.lock, shared, plain = threading.RLock(), multiprocessing.get_context('fork').Lock(), threading.Lock()
def save():
    with store.lock: pass
def share():
    with shared: pass
def take():
    plain.acquire()
    plain.release()
waits = [save, share, take, threading.Event().wait, queue.Queue().get, threading.main_thread().join]
plain.acquire()
with store.lock, shared:
    for wait in waits:
        threading.Thread(target=wait).start()
    while len([it for it in sys._current_frames().values() if it.f_code.co_name != 'run']) <= len(waits):
        time.sleep(0.05)
    print(ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, '_PyRuntime')), sys.version_info.minor, flush=True)
    sys.stdin.read()
