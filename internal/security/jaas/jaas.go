// Package jaas reads the value of Kafka's sasl.jaas.config.
//
// Kafka splits that value with Java's StreamTokenizer, so the rules for quotes, escapes and comments
// are that class's. The value holds passwords, so no error quotes any part of it.
package jaas

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The classes of Kafka's login modules that take a password.
const (
	PlainModule = "org.apache.kafka.common.security.plain.PlainLoginModule"
	ScramModule = "org.apache.kafka.common.security.scram.ScramLoginModule"
)

// A Module is one login module with its options.
type Module struct {
	Class   string
	Options map[string]string
}

var (
	// A slash that opens no /* comment */ opens one that runs to the end of its line.
	gap    = regexp.MustCompile(`^(?:[\x00- ]|/\*(?s:.*?)(?:\*/|$)|/[^\r\n]*)*`)
	lexeme = regexp.MustCompile(`^(?:[=;]|"(?:[^"\\\r\n]|\\(?s:.))*"|'(?:[^'\\\r\n]|\\(?s:.))*'|[\w$.\x{a0}-\x{10ffff}-]+)`)
	escape = regexp.MustCompile(`\\(?:[0-3][0-7]{2}|[0-7]{1,2}|(?s:.))`)

	controlFlags = []string{"required", "requisite", "sufficient", "optional"}
)

// Parse reads a value that has exactly one module, as Kafka requires.
func Parse(text string) (Module, error) {
	tokens, err := split(text)
	if err != nil {
		return Module{}, err
	}
	end := slices.Index(tokens, ";")
	switch {
	case len(tokens) < 2 || !isText(tokens[0]) || !slices.Contains(controlFlags, strings.ToLower(unquote(tokens[1]))):
		return Module{}, errors.New("it must begin with the class of a login module and the word 'required'")
	case end < 0:
		return Module{}, errors.New("it must end with ';', and each of its lines but the last with a backslash")
	case end < len(tokens)-1:
		return Module{}, errors.New("it must have one login module, and nothing after the ';'")
	}
	module := Module{Class: unquote(tokens[0]), Options: map[string]string{}}
	for option := range slices.Chunk(tokens[2:end], 3) {
		if len(option) < 3 || !isText(option[0]) || option[1] != "=" || !isText(option[2]) {
			return Module{}, errors.New(`each option must have the form name="value"`)
		}
		module.Options[unquote(option[0])] = unquote(option[2])
	}
	return module, nil
}

// split returns the tokens as they are spelled, so that a quoted ";" differs from a bare one.
func split(text string) (tokens []string, err error) {
	for {
		text = text[len(gap.FindString(text)):]
		if text == "" {
			return tokens, nil
		}
		token := lexeme.FindString(text)
		if token == "" {
			return nil, errors.New("it has a quote that is not closed, or a special character outside quotes")
		}
		tokens, text = append(tokens, token), text[len(token):]
	}
}

func isText(token string) bool { return token != "=" && token != ";" }

func unquote(token string) string {
	if token[0] != '"' && token[0] != '\'' {
		return token
	}
	return escape.ReplaceAllStringFunc(token[1:len(token)-1], func(sequence string) string {
		escaped := sequence[1:]
		if code, err := strconv.ParseUint(escaped, 8, 8); err == nil {
			return string(rune(code))
		}
		if i := strings.Index("abfnrtv", escaped); i >= 0 {
			return "\a\b\f\n\r\t\v"[i : i+1]
		}
		return escaped
	})
}
