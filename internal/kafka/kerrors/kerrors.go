// Package kerrors makes errors that carry one of Kafka's error codes. It holds no
// server, so that the pure state machines can use it.
package kerrors

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// refusal is an error with one of Kafka's codes, and a message of kauri's in place of the code's own.
type refusal struct {
	code    *kerr.Error
	message string
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.code }

// Refuse returns an error that a client sees as code. [errors.Is] matches it with code.
func Refuse(code *kerr.Error, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

// Code returns the error code for err: 0 for nil, and UNKNOWN_SERVER_ERROR if it has none.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if known, ok := errors.AsType[*kerr.Error](err); ok {
		return known.Code
	}
	return kerr.UnknownServerError.Code
}

// maxMessageBytes keeps a message that quotes a client's text within the protocol's limit on strings.
const maxMessageBytes = 2 << 10

// Describe returns the error code and message for err.
func Describe(err error) (code int16, message *string) {
	if err == nil {
		return 0, nil
	}
	text := err.Error()
	if len(text) > maxMessageBytes {
		text = string([]rune(text[:maxMessageBytes])) + "..."
	}
	return Code(err), &text
}
