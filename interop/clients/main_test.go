package clients_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/kauri/kauri/interop/kafka"
)

// patience bounds each wait. It is far above the usual, to suit a busy machine.
const patience = time.Minute

var brokerName = flag.String("broker", "kauri", "the broker under test: kauri or kafka")

var sharedJVM *kafka.JVM

func TestMain(m *testing.M) {
	m.Run()
	if sharedJVM != nil {
		if err := sharedJVM.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "clients:", err)
			os.Exit(2)
		}
	}
}

// jvm starts Java when a test first needs it. It serves one test at a time, so
// no test here is parallel.
func jvm(t testing.TB) *kafka.JVM {
	t.Helper()
	if sharedJVM == nil {
		started, err := kafka.StartJVM()
		check(t, err)
		sharedJVM = started
	}
	return sharedJVM
}

// bounded returns a context for one wait. It outlives the test's own, so that
// cleanups can use it.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// await polls until pending returns nil, and ends the test with its last error
// if it never does.
func await(t testing.TB, pending func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		err := pending()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
	}
}

var check = kafka.Check
