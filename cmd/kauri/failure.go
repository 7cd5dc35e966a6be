package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/tool/terminal"
)

// cannot words the failure of a request for people. It is nil if err is.
//
// It keeps only the text, so that a connection's broken pipe cannot pass for
// that of standard output.
func cannot(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return errors.New(terminal.Escape("cannot " + fmt.Sprintf(format, args...) + ": " + explain(err)))
}

func explain(err error) string {
	if dial := failedDial(err); dial != nil {
		return dial.Error() + "; that broker is down, or advertises an address that cannot be reached from here"
	}
	if errors.Is(err, kerr.LeaderNotAvailable) { // whose stock description blames an election
		return "the partition has no leader (LEADER_NOT_AVAILABLE); if that lasts, the broker's log says why"
	}
	if strings.Contains(err.Error(), "encoded crc") { // kgo has no type for it
		return err.Error() + "; a batch is damaged, so run logdump verify on the broker's data directory"
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return fmt.Sprintf("%s (%s)", strings.TrimSuffix(code.Description, "."), code.Message)
	}
	return err.Error()
}

// withMessage puts a broker's own words, if it gave any, in place of the stock
// description of its error code. The result is for [cannot], not for errors.Is.
func withMessage(err error, message string) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		worded := *code
		worded.Description = cmp.Or(message, code.Description)
		return &worded
	}
	return err
}

func failedDial(err error) *net.OpError {
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return failed
	}
	return nil
}

// errUnanswered is for a response that leaves out what was asked for.
var errUnanswered = errors.New("the broker's answer leaves it out")

// each tries every name, so that one failure does not hide the others.
func each(names []string, do func(name string) error) error {
	var failures []error
	for _, name := range names {
		failures = append(failures, do(name))
	}
	return errors.Join(failures...)
}
