package mirror

import (
	"testing"
	"time"

	"github.com/kauri/kauri/interop/kafka"
)

// patience bounds each wait. It is far above the usual, to suit a busy machine.
const patience = 2 * time.Minute

var (
	suite kafka.Suite // its JVM serves one test at a time, so no test here is parallel
	check = kafka.Check
)

func TestMain(m *testing.M) {
	kafka.WithSuite("../..", func(s kafka.Suite) {
		suite = s
		m.Run()
	})
}

func long(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts several brokers of Kafka")
	}
}
