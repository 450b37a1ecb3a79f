package redact

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	camelCaseBoundary = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	// secretWordPattern matches a name that contains a word for a credential.
	secretWordPattern = regexp.MustCompile(`(^|[^a-z])((api|app|access|auth|private|secret)?keys?|[a-z]*(token|secret|password)|` +
		`passwd|pass|passphrase|pwd|pat|auth|authorization|authentication|bearer|jwt|cookie|credentials?|signature|sig|appid)($|[^a-z])`)
	// nonSecretSuffixPattern matches names that describe a credential, such as TOKEN_URL, and keys that grant no access.
	nonSecretSuffixPattern = regexp.MustCompile(`(^|[^a-z])(url|uri|host|port|endpoint|model|file|path|dir|name|user|username|` +
		`type|mode|method|scheme|header|version|region|enabled|limit|count|budget|ttl|timeout|` +
		`(idempotency|sort|partition|primary|routing|cache|project|issue|object).?key|(page|next).?token)$`)
	// fieldNamePattern matches a value of "?key=" that names a lookup field, such as customer_id. A credential looks random.
	fieldNamePattern = regexp.MustCompile(`^[A-Za-z][a-z]*([_.]?[A-Z]?[a-z]+){0,3}$`)
)

// IsSecretName reports whether a header, parameter, field or variable called name is assumed to hold a credential.
func IsSecretName(name string) bool {
	words := strings.ToLower(camelCaseBoundary.ReplaceAllString(name, "${1}_${2}"))
	return secretWordPattern.MatchString(words) && !nonSecretSuffixPattern.MatchString(words)
}

// ListHeaderSecrets returns the value of a credential header, the credential without its scheme and,
// for the Basic scheme, the decoded password.
func ListHeaderSecrets(value string) []string {
	scheme, credential, hasScheme := strings.Cut(value, " ")
	if !hasScheme {
		return []string{value}
	}

	credential = strings.TrimSpace(credential)
	secrets := []string{value, credential}
	decoded, err := base64.StdEncoding.DecodeString(credential)
	if err == nil && strings.EqualFold(scheme, "Basic") {
		user, password, _ := strings.Cut(string(decoded), ":")
		secrets = append(secrets, cmp.Or(password, user))
	}
	return secrets
}

// ListURLSecrets returns the credentials of a URL, both escaped and decoded. The values in query must still be escaped.
func ListURLSecrets(user *url.Userinfo, query url.Values) []string {
	var secrets []string
	if user != nil {
		password, _ := user.Password()
		_, escapedPassword, _ := strings.Cut(user.String(), ":")
		basicCredential := base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
		secrets = append(secrets, cmp.Or(password, user.Username()), escapedPassword, basicCredential)
	}

	for name, values := range query {
		if !IsSecretName(name) {
			continue
		}
		for _, value := range values {
			decoded, _ := url.QueryUnescape(value)
			isLookupField := name == "key" && fieldNamePattern.MatchString(decoded) && !IsSecretName(decoded)
			if !isLookupField {
				secrets = append(secrets, value, decoded)
			}
		}
	}
	return secrets
}

// SortLongestFirst sorts secrets in place, and removes duplicates and empty strings.
// In this order, a secret that contains another one is replaced whole.
func SortLongestFirst(secrets []string) []string {
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	return slices.DeleteFunc(slices.Compact(secrets), func(secret string) bool { return secret == "" })
}
