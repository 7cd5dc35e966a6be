package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// writeGrace is how long a write may block once the process has been told to stop.
const writeGrace = time.Second

var errOutputBlocked = errors.New("interrupted while nothing was reading the output")

// stopping ends when a command has caught a signal to stop. Like the signals, it
// belongs to the whole process.
var stopping, beginStopping = context.WithCancel(context.Background())

// interruptible returns a context that ends at the first SIGINT or SIGTERM. A second signal kills
// the process.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer cancel()
		defer signal.Stop(signals)
		select {
		case <-signals:
			beginStopping()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// A standardStream is standard output or error. A write to a pipe that nobody reads cannot be
// interrupted, so each write runs in a goroutine. A command that is stopping abandons a write that
// outlasts writeGrace, and goes on to commit, leave its group or close its logs. Every later write
// fails at once.
type standardStream struct {
	file *os.File

	mu        sync.Mutex
	abandoned bool
}

// Fd lets a command ask whether the stream is a terminal.
func (s *standardStream) Fd() uintptr { return s.file.Fd() }

func (s *standardStream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.abandoned {
		return 0, errOutputBlocked
	}
	done := make(chan error, 1)
	data := bytes.Clone(p) // the write may outlast this call
	var written int
	go func() {
		var err error
		written, err = s.file.Write(data)
		done <- err
	}()
	select {
	case err := <-done:
		return written, err
	case <-stopping.Done():
	}
	select {
	case err := <-done:
		return written, err
	case <-time.After(writeGrace):
		s.abandoned = true
		return 0, errOutputBlocked
	}
}
