package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Cannot words a failed request as "cannot ACTION: CAUSE", or returns nil if err is nil.
//
// The result does not wrap err, so that a connection's broken pipe cannot be taken for that of
// standard output. It is always one line, so that a broker's message cannot pose as a second
// error. Whoever prints it must escape the other control characters.
func Cannot(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return errors.New(strings.ReplaceAll("cannot "+fmt.Sprintf(format, args...)+": "+Explain(err), "\n", `\n`))
}

// Explain words an error, with advice for the causes that an operator can act on.
func Explain(err error) string {
	if dial := FailedDial(err); dial != nil {
		return dial.Error() + "; that broker is down, or advertises an address that cannot be reached from here"
	}
	if errors.Is(err, kerr.LeaderNotAvailable) { // whose stock description blames an election
		return "the partition has no leader (LEADER_NOT_AVAILABLE); if that lasts, the broker's log says why"
	}
	if errors.Is(err, kerr.KafkaStorageError) { // kgo drops the message that a broker sends with a refused record
		return "a broker's disk is full or sick, or the partition's files are damaged (KAFKA_STORAGE_ERROR); see 'kauri cluster status'"
	}
	if errors.Is(err, kerr.PolicyViolation) { // likewise
		return "the broker's policy forbids it (POLICY_VIOLATION), as for a topic that is mirrored; see 'kauri mirror status'"
	}
	if strings.Contains(err.Error(), "encoded crc") { // kgo has no type for it
		return err.Error() + "; a batch is damaged, so run logdump verify on the broker's data directory"
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return fmt.Sprintf("%s (%s)", strings.TrimSuffix(code.Description, "."), code.Message)
	}
	return err.Error()
}

// WithMessage puts a broker's error message, if there is one, in place of the stock description of
// its error code. The result is for [Cannot]: errors.Is does not match it.
func WithMessage(err error, message string) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		worded := *code
		worded.Description = cmp.Or(message, code.Description)
		return &worded
	}
	return err
}

// FailedDial returns the failure to connect that err wraps, or nil.
func FailedDial(err error) *net.OpError {
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return failed
	}
	return nil
}

// ErrUnanswered is for a response that leaves out what was asked for.
var ErrUnanswered = errors.New("the broker's answer leaves it out")

// ResponseError returns the error, if any, in a response's error code and error message.
func ResponseError(code int16, message *string) error {
	return WithMessage(kerr.ErrorForCode(code), *cmp.Or(message, new("")))
}
