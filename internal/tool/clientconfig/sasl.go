package clientconfig

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/security/jaas"
)

var otherMechanisms = []string{"GSSAPI", "OAUTHBEARER", "AWS_MSK_IAM"}

func (f *file) readSASL(login *auth.Login) (err error) {
	if login.Mechanism, err = f.mechanism(); err != nil {
		return err
	}
	login.User, login.Password = f.values["sasl.username"], f.values["sasl.password"]
	if text := f.values["sasl.jaas.config"]; text != "" {
		user, password, err := passwordIn(text)
		if err != nil {
			return fmt.Errorf("sasl.jaas.config: %w", err)
		}
		if login.User != "" && login.User != user || login.Password != "" && login.Password != password {
			return errors.New("sasl.jaas.config differs from sasl.username and sasl.password; keep one login")
		}
		login.User, login.Password = user, password
	}
	if login.User == "" || login.Password == "" {
		return errors.New("SASL needs a username and a password, in sasl.jaas.config or in sasl.username and sasl.password")
	}
	// The properties library turns each half of an escaped surrogate pair into U+FFFD.
	if strings.ContainsRune(login.User+login.Password, utf8.RuneError) {
		return errors.New("the username or the password has a character that cannot be read; write it in UTF-8, without an escape")
	}
	return nil
}

func (f *file) mechanism() (string, error) {
	name, err := f.oneOf("sasl.mechanism", "sasl.mechanisms")
	if err != nil {
		return "", err
	}
	mechanism, supported := strings.ToUpper(f.values[name]), strings.Join(auth.Mechanisms, ", ")
	switch {
	case slices.Contains(auth.Mechanisms, mechanism):
		return mechanism, nil
	case name == "":
		return "", fmt.Errorf("sasl.mechanism is not set, which to a client means GSSAPI; set it to one of %s", supported)
	case slices.Contains(otherMechanisms, mechanism):
		return "", fmt.Errorf("kauri cannot log in by %s; use a client certificate, or one of %s", mechanism, supported)
	}
	return "", fmt.Errorf("%s must be one of %s", name, supported)
}

// passwordIn takes either module for either mechanism, since both only hand over a username and a password.
func passwordIn(text string) (user, password string, err error) {
	module, err := jaas.Parse(text)
	switch {
	case err != nil:
		return "", "", err
	case module.Class != jaas.PlainModule && module.Class != jaas.ScramModule:
		return "", "", fmt.Errorf("the login module must be %s or %s", jaas.PlainModule, jaas.ScramModule)
	case strings.EqualFold(module.Options["tokenauth"], "true"):
		return "", "", errors.New("kauri cannot log in with a delegation token; use a user's password")
	}
	return module.Options["username"], module.Options["password"], nil
}
