package brokertest

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/kafka/wire"
)

// Always is a number of times that lasts until Mend.
const Always = math.MaxInt

// faults are what is done to clients' requests, by a broker or by all of a cluster. They outlast restarts.
type faults struct {
	t testing.TB

	mu    sync.Mutex
	byAPI map[kmsg.Key]*apiFaults
}

// apiFaults act in the order of their fields.
type apiFaults struct {
	delay    time.Duration
	delaying context.Context // ends when the delay is changed
	endDelay context.CancelFunc

	interceptor decider
	failures    []failure // the next first
}

// A failure is one call of Fail or LoseAnswers.
type failure struct {
	code  int16 // 0 loses the answer
	times int   // that are left
}

// Fail answers the next requests of an API with an error code, so many times. Those requests have no
// effect. The code goes where Kafka puts it for that API and version: at the top of the
// response, or on each topic, partition or group that the request names.
//
//	b.Fail(kmsg.Produce.Int16(), kerr.NotEnoughReplicas.Code, 2)
//
// Further calls for the API, also of LoseAnswers, take their turns afterwards. Those that no request has
// met by the test's end are logged.
func (f *faults) Fail(apiKey, code int16, times int) {
	f.t.Helper()
	if code == 0 {
		f.t.Errorf("brokertest: Fail: the code 0 means no error")
		return
	}
	f.enqueue("Fail", apiKey, failure{code, times})
}

// LoseAnswers lets the next requests of an API take effect, so many times, and closes
// the connection in place of each answer. The client cannot know that it succeeded.
func (f *faults) LoseAnswers(apiKey int16, times int) {
	f.t.Helper()
	f.enqueue("LoseAnswers", apiKey, failure{times: times})
}

func (f *faults) enqueue(method string, apiKey int16, next failure) {
	f.t.Helper()
	if next.times < 1 {
		f.t.Errorf("brokertest: %s: times is %d, and must be at least 1, or Always", method, next.times)
		return
	}
	f.change(method, apiKey, func(a *apiFaults) { a.failures = append(a.failures, next) })
}

// Delay holds each request of an API for a while before it takes effect. As on Kafka, later requests of
// that connection wait behind it. Another call lets those go on that are held, and 0 ends the delay.
func (f *faults) Delay(apiKey int16, delay time.Duration) {
	f.t.Helper()
	if delay < 0 {
		f.t.Errorf("brokertest: Delay: %v is negative", delay)
		return
	}
	f.change("Delay", apiKey, func(a *apiFaults) { a.setDelay(delay) })
}

func (a *apiFaults) setDelay(delay time.Duration) {
	if a.endDelay != nil {
		a.endDelay()
	}
	a.delay = delay
	a.delaying, a.endDelay = context.WithCancel(context.Background())
}

// Intercept shows decide each request of an API, until it is called again, perhaps with nil. What decide returns says what happens:
//
//   - Nothing: the broker serves the request.
//   - A response: the client gets that.
//   - A [kerr.Error]: the client gets its code, as from Fail.
//   - Another error: the connection is closed.
//
// decide gets a copy of the request, in which topics have their names even if the client sent only ids.
// Calls for different connections may overlap. It may block, set faults, and stop or crash the broker.
// If the broker stops meanwhile, the request has no effect.
func (f *faults) Intercept(apiKey int16, decide func(kmsg.Request) (kmsg.Response, error)) {
	f.t.Helper()
	f.change("Intercept", apiKey, func(a *apiFaults) { a.interceptor = decide })
}

// Mend undoes Fail, LoseAnswers, Delay and Intercept, for every API. A cluster's and each node's are mended apart.
func (f *faults) Mend() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, a := range f.byAPI {
		a.setDelay(0)
	}
	f.byAPI = nil
}

func (f *faults) change(method string, apiKey int16, edit func(*apiFaults)) {
	f.t.Helper()
	key := kmsg.Key(apiKey)
	if _, served := codePlaces[key]; !served {
		f.t.Errorf("brokertest: %s: the broker serves no API with the key %d (%s)", method, apiKey, key.Name())
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byAPI == nil {
		f.byAPI = map[kmsg.Key]*apiFaults{}
	}
	if f.byAPI[key] == nil {
		f.byAPI[key] = new(apiFaults)
	}
	edit(f.byAPI[key])
}

func (f *faults) current(request kmsg.Request) apiFaults {
	f.mu.Lock()
	defer f.mu.Unlock()
	if a := f.byAPI[kmsg.Key(request.Key())]; a != nil {
		return *a
	}
	return apiFaults{}
}

// intercept is a [wire.Interceptor] for a process.
func (f *faults) intercept(p *process, request kmsg.Request, begin func() wire.Wait) wire.Wait {
	if a := f.current(request); a.delay > 0 && !a.hold(p.alive) {
		return hangUp(errors.New("the broker stopped while the test delayed a request"))
	}
	if decide := f.current(request).interceptor; decide != nil {
		response, err := p.ask(decide, request)
		if refusal, ok := errors.AsType[*kerr.Error](err); ok {
			return refuse(request, refusal.Code, begin)
		}
		if err != nil {
			return hangUp(err)
		}
		if response != nil {
			return f.answer(request, response)
		}
	}
	switch next, due := f.takeFailure(request); {
	case !due:
		return begin()
	case next.code != 0:
		return refuse(request, next.code, begin)
	default:
		return withoutAnswer(begin())
	}
}

// hold reports false if the process has ended.
func (a *apiFaults) hold(alive context.Context) bool {
	ctx, cancel := context.WithCancel(a.delaying)
	defer cancel()
	defer context.AfterFunc(alive, cancel)()
	retry.Sleep(ctx, a.delay)
	return alive.Err() == nil
}

func (f *faults) answer(request kmsg.Request, response kmsg.Response) wire.Wait {
	switch {
	case response.Key() != request.Key():
		f.t.Errorf("brokertest: Intercept: a %T is no answer to a %T", response, request)
		return hangUp(errors.New("the test gave the answer of another API"))
	case expectsNoAnswer(request):
		return wire.Now(nil)
	}
	return wire.Now(response)
}

// takeFailure does not count a request whose answer has no place for the code.
func (f *faults) takeFailure(request kmsg.Request) (_ failure, due bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	a := f.byAPI[kmsg.Key(request.Key())]
	if a == nil || len(a.failures) == 0 {
		return failure{}, false
	}
	next := a.failures[0]
	if next.times != Always && (next.code == 0 || hasPlaceFor(request, next.code)) {
		a.failures[0].times--
	}
	if a.failures[0].times == 0 {
		a.failures = a.failures[1:]
	}
	return next, true
}

// logUnused names the failures that no request has met, since a test may then have passed for no reason.
func (f *faults) logUnused() {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	for key, a := range f.byAPI {
		for _, unused := range a.failures {
			if unused.times != Always {
				f.t.Logf("brokertest: %d more %s requests were to fail, and never came", unused.times, key.Name())
			}
		}
	}
}

func hangUp(reason error) wire.Wait {
	return func(context.Context) wire.Reply { return wire.Reply{Hangup: reason} }
}

func withoutAnswer(wait wire.Wait) wire.Wait {
	return func(ctx context.Context) wire.Reply {
		return wire.Reply{Records: wait(ctx).Records, Hangup: errors.New("the test has its answer lost")}
	}
}
