import threading

from support.harness import until
from trainmedic.supervisord.agent.timers import Turns


def test_threads_take_turns():
    turns, inside, crowds = Turns(60), [], []

    def work():
        for _ in range(50):
            with turns.take():
                inside.append(1)
                threading.Event().wait(0.0001)  # lets the others run
                crowds.append(len(inside))
                inside.pop()

    threads = [threading.Thread(target=work) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert crowds == [1] * 400


def test_a_thread_that_stalls_loses_its_turn():
    turns, done = Turns(0.01), []

    def work():
        with turns.take():
            done.append(1)

    with turns.take():
        threading.Thread(target=work, daemon=True).start()
        until(lambda: done, "the next thread's turn")
