package broker

// After a failed sync, nobody knows what a file holds until recovery has read it. A partition is
// simply opened again. But everything hangs on the metadata, so when its storage fails, the broker
// closes its run and starts another, as a restart of the process would.
//
// It does that only once the disk is sound, since no start could succeed before. Until then the
// run serves what it can, which is reads, unless it has left its work to the other nodes.

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/retry"
)

const firstRestartPause, longestRestartPause = 100 * time.Millisecond, 5 * time.Second

// keepRunning replaces each run whose storage fails. It returns when ctx ends or the broker fails
// for good, with the reason why the last run does not work, if it does not.
func (b *Broker) keepRunning(ctx context.Context) error {
	pauses, probations := retry.Doubling(firstRestartPause, longestRestartPause), quorum.NewProbations()
	for {
		began := time.Now()
		select {
		case <-b.run.member.Quorum.Halted().Done():
		case <-ctx.Done():
			return b.run.halted()
		}
		if time.Since(began) >= quorum.RelapseTime {
			pauses.Reset()
			probations.Reset()
		}
		probation := probations.NextBackOff()
		for cause := b.run.halted(); cause != nil; {
			if !mayPass(cause) {
				close(b.failed)
				return cause
			}
			b.config.Logger.Error("the broker cannot use its files, and starts again once the disk is sound", "error", cause)
			if !retry.Sleep(ctx, pauses.NextBackOff()) || !b.awaitDisk(ctx, probation) {
				return cause
			}
			err := b.restart(ctx)
			if err != nil && ctx.Err() != nil {
				return cause
			}
			cause, probation = err, 0
		}
		b.config.Logger.Info("the broker has started again")
	}
}

// awaitDisk returns once the disk is sound. For as long as the other nodes do this one's work, the
// disk must also stay so for a probation. It reports false if ctx ends first.
func (b *Broker) awaitDisk(ctx context.Context, probation time.Duration) bool {
	var soundSince time.Time
	for b.disk.AwaitSound(ctx) {
		if lapsed := b.disk.Status().LastUnsound; soundSince.IsZero() || lapsed.After(soundSince) {
			soundSince = time.Now()
		}
		if time.Since(soundSince) >= probation || !b.run.member.Quorum.Withdrawn() {
			return true
		}
	}
	return false
}

// mayPass tells a failure of the disk, or of a call to the system, from a refusal that needs an operator.
func mayPass(cause error) bool {
	_, ofSystem := errors.AsType[syscall.Errno](cause)
	return ofSystem || errors.Is(cause, quorum.ErrStorage) || errors.Is(cause, kerr.KafkaStorageError)
}

func (b *Broker) restart(ctx context.Context) error {
	_ = b.run.undo.close() // the failure has been logged, and recovery sees to whatever this leaves
	b.run = &run{Broker: b}
	err := b.run.openDataDir()
	if err == nil {
		err = b.run.serve(ctx, firstTasks{})
	}
	if err != nil {
		_ = b.run.undo.close() // err says more
	}
	return err
}
