package main

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/examples/internal/demotest"
)

var must = demotest.Must

func TestMain(m *testing.M) {
	demotest.Main(m, map[string]func([]string) error{"worker": workerProcess, "broker": brokerProcess})
}

func TestRun(t *testing.T) {
	var out strings.Builder
	must(t, run(demotest.Context(t), &out, demotest.Connect(t, brokertest.Start(t).Addr())))
	demotest.WantLines(t, out.String(), "   read_committed sees 200 settled")
	if strings.Contains(out.String(), "read_uncommitted sees 200 ") {
		t.Errorf("nothing was aborted:\n%s", &out)
	}
}

func TestChargeFee(t *testing.T) {
	result, err := chargeFee(request(1))
	must(t, err)
	const want = `{"id":1,"from":"account-1","to":"account-24","cents":990,"fee_cents":10}`
	if string(result.Key) != "account-24" || string(result.Value) != want {
		t.Errorf("got %s: %s", result.Key, result.Value)
	}
	if _, err := chargeFee(&kgo.Record{Offset: 7, Value: []byte("{")}); err == nil || !strings.Contains(err.Error(), "offset 7") {
		t.Errorf("a bad request gave %v", err)
	}
}
