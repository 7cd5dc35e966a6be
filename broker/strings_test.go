package broker_test

import (
	"iter"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
)

// stringsIn finds the strings below v. It gives each empty list an element and
// each null string a value, so that none is left out.
func stringsIn(v reflect.Value) (found []reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return []reflect.Value{v}
	case kind == reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return stringsIn(v.Elem())
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		if v.Len() == 0 {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		return stringsIn(v.Index(0))
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				found = append(found, stringsIn(value)...)
			}
		}
	}
	return found
}

// withALongestString gives the newest version of each API, and each of the sound
// requests, once for every string that it has.
func withALongestString(c client) iter.Seq[kmsg.Request] {
	newest := map[int16]int16{}
	all := served(c)
	for _, request := range all {
		newest[request.Key()] = request.GetVersion()
	}
	requests := seedRequests()
	for _, request := range all {
		// Later versions of these two name topics by id.
		byName := request.GetVersion() == 12 && request.Key() <= int16(kmsg.Fetch)
		if request.GetVersion() == newest[request.Key()] || byName {
			requests = append(requests, request)
		}
	}
	return func(yield func(kmsg.Request) bool) {
		for _, request := range requests {
			if request.GetVersion() == 0 {
				request.SetVersion(newest[request.Key()])
			}
			for _, text := range stringsIn(reflect.ValueOf(request)) {
				was := text.String()
				text.SetString(wiretest.Longest)
				if !yield(request) {
					return
				}
				text.SetString(was)
			}
		}
	}
}

func TestTheLongestStringIsAnsweredAndALongerOneIsNot(t *testing.T) {
	r := startRig(t, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1", "group.initial.rebalance.delay.ms=0")
	r.create("t", 1)
	r.findCoordinators()
	refused := 0
	for request := range withALongestString(r.client) {
		ask[kmsg.Response](r.client, request)
		if frame := wiretest.Overlong(request); frame != nil {
			c := dial(t, r.broker.Addr())
			c.SendBytes(frame)
			if _, err := c.Read(make([]byte, 1)); err == nil || isTimeout(err) {
				t.Errorf("%T v%d: the connection stays open: %v", request, request.GetVersion(), err)
			}
			refused++
		}
	}
	if refused < 100 {
		t.Errorf("only %d strings were tried", refused)
	}
	r.restart()
	wantCode(t, "the groups' log", r.committedOffset("g", false).ErrorCode, nil)
	for _, request := range served(r.client) {
		ask[kmsg.Response](r.client, request)
	}
}
