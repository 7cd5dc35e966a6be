package interop_test

import (
	"testing"

	"github.com/kauri/kauri/interop/kafka"
)

var (
	jvm                    *kafka.JVM
	logdumpPath, kauriPath string
)

func TestMain(m *testing.M) {
	kafka.WithSuite("..", func(s kafka.Suite) {
		jvm, logdumpPath, kauriPath = s.JVM, s.Logdump, s.Kauri
		m.Run()
	})
}

var check = kafka.Check

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}
