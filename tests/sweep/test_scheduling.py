from bench.sweep.executors import Executor, drive


class Echo(Executor):
    slots, device_kind = 2, "cpu"

    def run(self, job, on_epoch):
        return job

    def close(self):
        pass


def test_the_drivers_own_work_waits_until_every_slot_has_a_job():
    events = []

    def chain(number):
        events.append("start")
        yield number + 1
        events.append("end")

    def meanwhile():
        started = events.count("start")
        events.append(started == 6 or started - events.count("end") == Echo.slots)

    drive(map(chain, range(6)), Echo(), print, meanwhile)
    assert events.count("end") == 6
    assert True in events and False not in events
