package main

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/examples/internal/demotest"
	"github.com/kauri/kauri/vfs"
)

// A starter starts a broker behind the proxy, and returns how to crash it and
// start the next on what is left.
type starter func(*testing.T, *proxy) (crash func(*rand.Rand))

func brokerConfig(dir, advertise string, log io.Writer) broker.Config {
	return broker.Config{
		DataDir: dir, Listen: "127.0.0.1:0", Advertise: advertise,
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelError})),
		Settings: map[string]string{
			"group.initial.rebalance.delay.ms": "0",
			"group.min.session.timeout.ms":     "100",
			// Few and small, so that a long run rolls and compacts them.
			"offsets.topic.num.partitions":         "1",
			"transaction.state.log.num.partitions": "2",
			"offsets.topic.segment.bytes":          "1048576",
			"transaction.state.log.segment.bytes":  "1048576",
			"log.segment.bytes":                    "1048576",
		},
	}
}

func brokerProcess(args []string) error {
	b, err := broker.Start(brokerConfig(args[0], args[1], os.Stderr))
	if err != nil {
		return err
	}
	fmt.Println(b.Addr())
	<-b.Failed()
	return b.Close()
}

// killedBroker is a process on real files, and dies of SIGKILL.
func killedBroker(t *testing.T, p *proxy) func(*rand.Rand) {
	dir := t.TempDir()
	var process *demotest.Process
	start := func() {
		address := make(chan string, 1)
		process = demotest.Start(t, func(line string) { address <- line }, "broker", dir, p.address())
		select {
		case target := <-address:
			p.leadTo(target)
		case <-time.After(demotest.Patience):
			t.Fatal("the broker did not start")
		}
	}
	start()
	return func(*rand.Rand) {
		if process.Ended() {
			t.Fatal("the broker died by itself")
		}
		p.leadTo("") // its port is about to be anyone's
		process.Kill()
		p.cut()
		start()
	}
}

// unpluggedBroker is on a disk that loses power, and with it some of what was not synced.
func unpluggedBroker(t *testing.T, p *proxy) func(*rand.Rand) {
	disk := vfs.NewMemory()
	var running *broker.Broker
	slowSync := func(op vfs.Op) error {
		if op.Kind == vfs.OpSync {
			time.Sleep(time.Millisecond) // time for an answer to overtake it, if one can
		}
		return nil
	}
	start := func() {
		config := brokerConfig("/data", p.address(), t.Output())
		config.FS = disk
		disk.Intercept(slowSync)
		b, err := broker.Start(config)
		must(t, err)
		running = b
		p.leadTo(b.Addr())
	}
	start()
	t.Cleanup(func() { must(t, running.Close()) })

	return func(random *rand.Rand) {
		// Half of the cuts lose all that they may.
		old, crashSeed := disk, random.Uint64()*random.Uint64N(2)
		var callsLeft atomic.Int64
		callsLeft.Store(1 + random.Int64N(40))
		left := make(chan *vfs.Memory, 1)
		old.Intercept(func(op vfs.Op) error {
			err := slowSync(op)
			if op.Kind.Mutates() && callsLeft.Add(-1) == 0 {
				// In this order, all that a client has heard was said before the power went.
				p.cut()
				left <- old.Crash(crashSeed)
			}
			return err
		})
		select {
		case disk = <-left:
		case <-time.After(demotest.Patience):
			t.Fatal("the broker writes nothing")
		}
		must(t, running.Close())
		start()
	}
}
