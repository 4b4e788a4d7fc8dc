// The session's token. It is kept in this origin's storage, which no other site or port can read.

export const NAME = "optserve-session";

export const token = () => localStorage.getItem(NAME);
export const remember = (value) => localStorage.setItem(NAME, value);
export const forget = () => localStorage.removeItem(NAME);
